#!/bin/sh
# The only text that a node's login shell reads, joined into one line. It holds no value, and no character that
# csh or fish would read inside single quotes. Standard input brings the sudo password (or an empty line), the
# length of the script, the script, and then the script's own input.
#
# The password is tried alone first: after a wrong one, sudo would take the script's lines for further attempts.
echo; echo upkeel:logged-in;
IFS= read -r password;
run="read -r length; eval \"\$(dd bs=1 count=\$length 2>/dev/null)\"";
if [ "$(id -u)" = 0 ]; then exec sh -c "$run"; fi;
if sudo -k -n sh -c : 2>/dev/null; then exec sudo -n sh -c "$run"; fi;
if [ -z "$password" ]; then LC_ALL=C sudo -k -n sh -c :; exit 1; fi;
printf "%s\n" "$password" | LC_ALL=C sudo -k -S -p "" sh -c : || exit 1;
{ printf "%s\n" "$password"; cat; } | sudo -k -S -p "" sh -c "$run"
