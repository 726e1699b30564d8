#!/bin/sh
# Sets up a lab node for a test, as root: publishes stand-in releases on its loopback, and installs one with the
# files, units and settings that the real installers leave. program.sh is at /root/program.sh.
set -eu
WWW=/var/www

# reset ADDRESS
reset() {
  umount /run/systemd 2>/dev/null || true
  [ ! -e /run/openrc/started/k3s-agent ] || /etc/init.d/k3s-agent stop
  systemctl stop 'k3s*' 'rke2*' releases writer pods 2>/dev/null || true
  systemctl reset-failed
  umount /opt/bin 2>/dev/null || true
  [ ! -e /usr/bin/dnf.hidden ] || mv /usr/bin/dnf.hidden /usr/bin/dnf
  rpm -e rke2-agent rke2-common 2>/dev/null || true
  rm -rf $WWW /var/lib/rancher /var/lib/upkeel /etc/rancher /opt/bin /opt/rke2 /srv-k3s /run/stand-in.* /run/openrc \
    /usr/local/bin/k3s* /usr/local/bin/rke2* /usr/local/bin/.upkeel /usr/bin/.upkeel /usr/local/lib/systemd /etc/init.d/k3s* \
    /etc/systemd/system/k3s* /etc/systemd/system/rke2* /etc/systemd/system/*.wants/k3s* /etc/systemd/system/*.wants/rke2* \
    /etc/yum.repos.d /var/cache/dnf /usr/local/bin/yum
  [ ! -e /usr/bin/sqlite3 ] || mv /usr/bin/sqlite3 /opt/sqlite3
  systemctl daemon-reload
  ip address replace "$1/32" dev lo
  mkdir $WWW
  systemd-run --quiet --unit=releases busybox httpd -f -p 127.0.0.1:8080 -h $WWW
}

# A login whose sudo wants its password every time, and logs each try.
add_careful_user() {
  id careful >/dev/null 2>&1 || useradd -m careful
  echo "careful:planted \$ecret" | chpasswd
  printf '%s\n' 'Defaults:careful timestamp_timeout=0, logfile=/run/stand-in.sudo, loglinelen=0' 'careful ALL=(ALL) ALL' \
    >/etc/sudoers.d/careful
}

# As on CentOS 7 and Amazon Linux 2, whose yum has no repoquery.
have_only_yum() {
  mv /usr/bin/dnf /usr/bin/dnf.hidden
  printf '%s\n' '#!/bin/sh' 'case "$*" in *repoquery*) echo "No such command: repoquery" && exit 1 ;; esac' \
    'exec /usr/bin/dnf.hidden "$@"' >/usr/local/bin/yum
  chmod 755 /usr/local/bin/yum
}

# service_unit EXEC_START ENVIRONMENT_FILE
service_unit() {
  printf '%s\n' '[Install]' WantedBy=multi-user.target '[Service]' Type=notify 'EnvironmentFile=-/etc/default/%N' \
    "EnvironmentFile=-$2" KillMode=process Delegate=yes TimeoutStartSec=0 Restart=always RestartSec=5s \
    'ExecStartPre=-/sbin/modprobe overlay' "ExecStart=$1"
}

# program PRODUCT VERSION BEHAVIOUR FILE: padded, so that it can fill a small disk.
program() {
  mkdir -p "${4%/*}"
  { sed "s/@PRODUCT@/$1/; s/@VERSION@/$2/; s/@BEHAVIOUR@/$3/" /root/program.sh && seq -f '# %g' 100000; } >"$4"
  chmod 755 "$4"
}

# rke2_tree VERSION BEHAVIOUR DIRECTORY PREFIX
rke2_tree() {
  program rke2 "$1" "$2" "$3/bin/rke2"
  mkdir -p "$3/lib/systemd/system"
  echo "# removes $4/bin/rke2 $1" >"$3/bin/rke2-uninstall.sh"
  printf '%s\n' '#!/bin/sh' 'systemctl stop rke2-server rke2-agent pods || true' >"$3/bin/rke2-killall.sh"
  chmod 755 "$3/bin/rke2-killall.sh"
  for role in server agent; do
    service_unit "$4/bin/rke2 $role" "$4/lib/systemd/system/%N.env" >"$3/lib/systemd/system/rke2-$role.service"
    echo HOME=/root >"$3/lib/systemd/system/rke2-$role.env"
  done
}

# publish PRODUCT VERSION [BEHAVIOUR]
publish() {
  rm -rf "${WWW:?}/$2" /tmp/tree
  mkdir "$WWW/$2" && cd "$WWW/$2"
  if [ "$1" = k3s ]; then
    program k3s "$2" "${3:-works}" ./k3s
    echo "images of $2" >k3s-airgap-images-amd64.tar.zst
  else
    rke2_tree "$2" "${3:-works}" /tmp/tree /usr/local
    tar -C /tmp/tree -czf rke2.linux-amd64.tar.gz bin lib
  fi
  sums=$(sha256sum -- *)
  echo "$sums" >sha256sum-amd64.txt
}

# publish_rpms VERSION [BEHAVIOUR]: in the repository of its minor.
publish_rpms() {
  number=$(echo "${1#v}" | tr + '~') repository=$WWW/rke2/stable/$(echo "${1#v}" | cut -d. -f1,2)/centos/9/x86_64
  rm -rf /tmp/tree /tmp/rpms
  rke2_tree "$1" "${2:-works}" /tmp/tree /usr
  printf '%s\n' 'Name: rke2-common' "Version: $number" 'Release: 0.el9' 'Summary: x' 'License: x' 'AutoReqProv: no' \
    'Provides: /bin/sh' '%description' '%package -n rke2-agent' 'Summary: x' "Requires: rke2-common = $number-0.el9" \
    '%description -n rke2-agent' '%install' 'mkdir -p %{buildroot} && cp -R /tmp/tree %{buildroot}/usr' \
    '%postun -n rke2-agent' "[ \$1 = 0 ] || systemctl try-restart rke2-agent.service || :" \
    '%files' '/usr/bin/*' '%files -n rke2-agent' '/usr/lib/systemd/system/rke2-*' >/tmp/rke2.spec
  rpmbuild --quiet -bb --define '_rpmdir /tmp/rpms' --define '__os_install_post %{nil}' /tmp/rke2.spec
  mkdir -p "$repository"
  cp /tmp/rpms/*/*.rpm "$repository"
  createrepo_c --quiet "$repository"
}

# datastore DATA_DIRECTORY etcd|sqlite
datastore() {
  mkdir -p "$1/server/db"
  echo K10-the-token >"$1/server/token"
  if [ "$2" = etcd ]; then
    mkdir -p "$1/server/db/etcd/member"
    head -c 40960 /dev/urandom >"$1/server/db/etcd/member/db"
  else
    # One connection that keeps writing, as k3s's does.
    systemd-run --quiet --unit=writer sh -c "{ echo 'PRAGMA journal_mode=WAL; CREATE TABLE kine(v);'
      while sleep 0.02; do echo 'INSERT INTO kine VALUES (randomblob(9000));'; done; } | /opt/sqlite3 $1/server/db/state.db"
  fi
}

# install_k3s VERSION SERVICE DIRECTORY ARGUMENT...
install_k3s() {
  program k3s "$1" works "$3/k3s"
  service=$2 start="$3/k3s"
  shift 3
  for argument; do start="$start \\
	'$argument'"; done
  service_unit "$start" "/etc/systemd/system/$service.service.env" >"/etc/systemd/system/$service.service"
  printf '%s\n' "K3S_URL='https://cp1:6443'" "K3S_TOKEN='planted-secret'" >"/etc/systemd/system/$service.service.env"
  systemctl --quiet enable --now "$service"
}

# install_k3s_under_openrc VERSION: systemd is hidden, and OpenRC's own programs supervise the service.
install_k3s_under_openrc() {
  program k3s "$1" works /usr/local/bin/k3s
  mount -t tmpfs none /run/systemd
  mkdir -p /etc/rancher/k3s
  for directory in daemons exclusive failed hotplugged inactive options scheduled started starting stopping tmp wasinactive; do
    mkdir -p "/run/openrc/$directory"
  done
  touch /run/openrc/softlevel
  echo "K3S_URL='https://cp1:6443'" >/etc/rancher/k3s/k3s-agent.env
  printf '%s\n' '#!/sbin/openrc-run' supervisor=supervise-daemon name=k3s-agent 'command="/usr/local/bin/k3s"' \
    "command_args=\"agent \\" "	'--node-label' \\" "	'a=b' \\" '' '    >>/var/log/k3s-agent.log 2>&1"' \
    output_log=/var/log/k3s-agent.log error_log=/var/log/k3s-agent.log 'pidfile="/var/run/k3s-agent.pid"' \
    respawn_delay=5 respawn_max=0 'set -a' '. /etc/rancher/k3s/k3s-agent.env' 'set +a' >/etc/init.d/k3s-agent
  chmod 755 /etc/init.d/k3s-agent
  /etc/init.d/k3s-agent start </dev/null >/tmp/openrc.log 2>&1
}

# install_rke2 VERSION ROLE PREFIX
install_rke2() {
  rke2_tree "$1" works "$3" "$3"
  [ "$3" = /usr/local ] || mv "$3"/lib/systemd/system/*.service /etc/systemd/system/
  systemctl daemon-reload
  systemctl --quiet enable --now "rke2-$2"
}

# install_rke2_rpms VERSION
install_rke2_rpms() {
  minor=$(echo "${1#v}" | cut -d. -f1,2)
  mkdir -p /etc/yum.repos.d
  printf '%s\n' "[rancher-rke2-$minor-stable]" "name=Rancher RKE2 $minor (stable)" \
    "baseurl=http://127.0.0.1:8080/rke2/stable/$minor/centos/9/x86_64" enabled=1 gpgcheck=0 >/etc/yum.repos.d/rancher-rke2.repo
  chmod 600 /etc/yum.repos.d/rancher-rke2.repo
  dnf -qy install "rke2-agent-$(echo "${1#v}" | tr + '~')"
  systemctl daemon-reload
  systemctl --quiet enable --now rke2-agent
}

eval "$1"
