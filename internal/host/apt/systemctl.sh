#!/bin/sh
# While packages change, their scripts find this in the place of systemctl. It passes everything on, but for
# the restart or reload of a running unit that is listed in "waiting", beside this file. Such a unit's own
# files are yet to change, so it is noted in "deferred", and holdfast restarts it once they have.
here=${0%/*}
real=/bin/systemctl

# defer UNIT succeeds if it has put the unit off.
defer() {
	"$real" --quiet is-active -- "$1" || return 1
	id=$("$real" show --value --property=Id -- "$1")
	while read -r waiting; do
		if [ "$id" = "$("$real" show --value --property=Id -- "$waiting")" ]; then
			printf '%s\n' "$waiting" >>"$here/deferred"
			return
		fi
	done <"$here/waiting"
	return 1
}

for word; do
	case $word in
	--user | --global | --root* | --machine* | --host* | -M* | -H*) exec "$real" "$@" ;;
	esac
done

verb=
deferred=
left=
for word; do
	shift
	case $verb:$word in
	*:-*) ;;
	:*) verb=$word ;;
	*restart:* | *reload:*)
		if defer "$word"; then
			deferred=yes
			continue
		fi
		left=yes
		;;
	esac
	set -- "$@" "$word"
done

if [ -n "$deferred" ] && [ -z "$left" ]; then
	exit 0
fi
exec "$real" "$@"
