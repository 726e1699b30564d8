#!/bin/sh
# Reads the service's settings from its environment, its config files and its arguments, as k3s and RKE2 do.
# They hold tokens, so nothing here may be printed whole.

environment() {
  if [ "$INIT" = systemd ]; then
    unit_property "$SERVICE.service" Environment | tr ' ' '\n'
    unit_property "$SERVICE.service" EnvironmentFiles | sed 's/^EnvironmentFile=//; s/ (ignore_errors=.*//' |
      while read -r file; do cat "$file" && echo; done
  else
    cat /etc/environment "/etc/rancher/$PRODUCT/$SERVICE.env"
  fi 2>/dev/null || true
}

# Prints KEY, VALUE and FILE, between tabs, for each value in force: a later file's `key` replaces, and its `key+` adds.
# The files are flat maps of scalars and lists, in YAML's block or flow style. Rancher writes JSON.
config_entries() {
  set -- /dev/null
  for file in "$CONFIG" "$CONFIG".d/*; do
    case $file in "$CONFIG" | *.[Yy][Mm][Ll] | *.[Yy][Aa][Mm][Ll]) [ ! -f "$file" ] || set -- "$@" "$file" ;; esac
  done
  awk '
    function name(text) { key = text; if (!sub(/\+$/, "", key)) count[key] = 0 }
    function value(text) { if (text != "") entry[key, ++count[key]] = key "\t" text "\t" FILENAME }
    function drop(pattern) { return sub(pattern, "", rest) }
    function scalar(plain_end,    text) {
      if (match(rest, /^"([^"\\]|\\.)*"/) || match(rest, /^\047[^\047]*\047/)) {
        text = substr(rest, 2, RLENGTH - 2)
        rest = substr(rest, RLENGTH + 1)
        return text
      }
      match(rest " #", plain_end)
      text = substr(rest, 1, RSTART - 1)
      rest = substr(rest, RSTART > 1 ? RSTART : 2)
      sub(/ +$/, "", text)
      return text
    }
    function flow(    text) {
      while (rest != "" && !drop("^#.*")) {
        if (drop("^[[{]")) depth++
        else if (drop("^[]}]")) depth--
        else if (!drop("^[ ,]+")) { text = scalar("[],}]|: | #"); if (drop("^ *:")) name(text); else value(text) }
      }
    }
    FNR == 1 { depth = 0 }
    { rest = $0; gsub(/[\t\r]/, " ", rest); drop("^ +") }
    rest ~ /^(#|---|$)/ { next }
    !depth && !drop("^- +") && rest ~ /^["\047]?[A-Za-z0-9_+-]+["\047]? *:( |$)/ { name(scalar(":")); drop("^ *: *") }
    depth || rest ~ /^[[{]/ { flow(); next }
    rest !~ /^(#|[|>][-+]? *$)/ { value(scalar(" #")) }
    END { for (key in count) for (n = 1; n <= count[key]; n++) print entry[key, n] }' "$@"
}

# in_arguments NAME [SHORT_FLAG]: each value.
in_arguments() { say "$WORDS" | sed -n "s/^--$1=//p; /^\(--$1\|${2:---$1}\)\$/{n;p;}"; }

# Each of these prints a setting's last value, or nothing.
from_environment() { environment | tr -d "\"'\r" | sed -n "s/^\(export \)\{0,1\}$1=//p" | tail -n 1; }
from_config() { config_entries | awk -F '\t' -v key="$1" '$1 == key { print $2 }' | tail -n 1; }

variable_of() {
  case $1 in profile) set -- cis-profile ;; server) set -- url ;; config) set -- config-file ;; esac
  say "${PRODUCT}_$1" | tr 'a-z-' 'A-Z_'
}

# setting NAME [SHORT_FLAG]
setting() { { from_environment "$(variable_of "$1")"; from_config "$1"; in_arguments "$@"; } | tail -n 1; }

# Where the supervisor listens, which takes joins and snapshots.
supervisor_port() {
  [ "$PRODUCT" = k3s ] || { say 9345 && return; }
  { say 6443; setting https-listen-port; setting supervisor-port; } | grep -vx 0 | tail -n 1
}

supervisor_at() {
  case $1 in *:*) set -- "[$1]" ;; esac
  say "https://$1:$(supervisor_port)"
}
