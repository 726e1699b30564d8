#!/bin/sh
# supervise.sh DIR COMMAND...: run COMMAND at most once for DIR, and leave its output and exit status there.
#
# Standard input is DIR/alive, already locked. The lock lasts as long as this process or COMMAND does, which is
# how a running task is told from one that was killed. The claim is made here, after detaching, so that no
# moment exists at which a task is claimed and has nobody to run it.
dir=$1
shift
trap '' HUP
exec 9<&0 </dev/null
mkdir "$dir/claim" 2>/dev/null || exit 0
cat /proc/sys/kernel/random/boot_id >"$dir/boot" 2>/dev/null
# A claim that a power cut forgot would let the task run twice.
sync "$dir/boot" "$dir" 2>/dev/null
"$@" >>"$dir/output" 2>&1
echo "$?" >"$dir/exit.new" && sync "$dir/exit.new" 2>/dev/null
[ ! -s "$dir/exit.new" ] || mv "$dir/exit.new" "$dir/exit"
