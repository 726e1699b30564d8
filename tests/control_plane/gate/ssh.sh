#!/bin/sh
# A stand-in for ssh to a k3s node. It connects to nothing and runs none of the script that it is sent: each task
# succeeds at once, and one that would restart k3s at a version tells the stand-in kubelet so, through $STEPS.
for word; do
  [ "$word" != -G ] || exit 0
  [ "${last:-}" != -- ] || node=$word
  last=$word
done
[ -n "${node:-}" ] || exit 0

echo upkeel:logged-in
read -r _ && read -r length || exit 1
script=$(head -c "$length")
echo upkeel:root

read -r _ _ action task _ <<END
$(printf '%s\n' "$script" | grep -m 1 '^set -- ')
END
case $action in
  start)
    mkdir "$HOME/task-$task" 2>/dev/null || exit 0
    # Only the scripts that upgrade and roll back end their arguments with a number of seconds.
    printf '%s\n' "$script" | sed -n "s/.*set -- k3s \(v[^ ]*\) .*\b600\$/$node \1/p" >>"$STEPS"
    ;;
  watch) if [ -d "$HOME/task-$task" ]; then echo '0 last 0 same-boot'; else echo '0 last unclaimed'; fi ;;
  *) printf 'upkeel\tfact\t%s\t%s\n' boot-id first-boot hostname "$node" ;;
esac
