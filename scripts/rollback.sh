#!/bin/sh
# Rolls a host back to a version that worked. It must work when no holdfast program
# does, so it runs none: it only reads and writes plain text files.
# Its writes are ordered so that the launcher can start from between any two.
set -u
export LC_ALL=C
umask 022

root=${HOLDFAST_ROOT:-}
root=${root%/}
state=$root/var/lib/holdfast
versions=$root${HOLDFAST_LIBEXEC:-/usr/lib/holdfast}/versions
lock=$root/run/holdfast/versions.lock
live=$root/run/holdfast/status.json
blanks=$(printf ' \t\r')
bom=$(printf '\357\273\277')

usage() {
	cat <<'END'
usage: holdfast-rollback [--back | --to VERSION] [--hold] [--dry-run] [--no-restart]
       holdfast-rollback --unpin [--dry-run] [--no-restart]
       holdfast-rollback --status

  --back        roll back from the last version started: mark it failed, and pin
                the last good one that can run on the data, or else an unproven
                one that can (this is what happens with no arguments)
  --to VERSION  pin VERSION, and forget that it failed
  --hold        the pin outlasts deliveries; alone, it holds the host where it is
  --unpin       drop the pin and the hold
  --status      show the markers and the versions
  --dry-run     say what would be done
  --no-restart  do not restart the service, or wait for the result
  --auto V      the launcher's call: roll back from V

It waits until the pinned version has put its files back, and says what serves.
The next delivery drops the pin, unless it is held.
END
}

say() { printf '%s\n' "$*"; }

# die WHAT [NEXT [STATUS]]
die() {
	printf 'holdfast-rollback: %s\n' "$1" >&2
	[ -z "${2:-}" ] || printf '  %s\n' "$2" >&2
	exit "${3:-1}"
}

misused() { die "$1" "see: holdfast-rollback --help" 2; }

valid() {
	case $1 in '' | [!A-Za-z0-9]* | *[!A-Za-z0-9._+~-]*) return 1 ;; esac
	[ ${#1} -le 128 ]
}

# line FILE prints the file's first line, whichever editor saved it.
line() {
	text=
	[ ! -f "$1" ] || { IFS= read -r text <"$1"; } 2>/dev/null
	text=${text#"$bom"}
	text=${text#"${text%%[!"$blanks"]*}"}
	printf '%s' "${text%"${text##*[!"$blanks"]}"}"
}

# name MARKER prints the version that a marker names, or nothing if it is garbled.
name() {
	text=$(line "$state/$1")
	! valid "$text" || printf '%s' "$text"
}

present() {
	valid "$1" && [ ! -h "$versions/$1" ] && [ -f "$versions/$1/holdfast" ] && [ -s "$versions/$1/holdfast" ] && [ -x "$versions/$1/holdfast" ]
}

failed() { [ -n "$(line "$state/failed/$1")" ]; }

# A sync that takes no file names syncs everything instead.
flush() { sync "$1" 2>/dev/null || sync; }

# replace FILE LINE. On a full disk only the printf fails, so it is checked before the rename.
replace() {
	dir=${1%/*}
	temp=$dir/.${1##*/}.new
	if [ ! -d "$dir" ]; then
		rm -f "$dir" && mkdir -p "$dir" && flush "${dir%/*}" || return
	fi
	[ ! -d "$1" ] || rm -rf "$1"
	printf '%s\n' "$2" >"$temp" && flush "$temp" && mv -f "$temp" "$1" && flush "$dir" && return
	rm -f "$temp"
	return 1
}

# put MARKER LINE. The reserve is a file whose only job is to make room for this.
put() {
	[ -z "$dry" ] || return 0
	replace "$state/$1" "$2" 2>/dev/null && return
	drop reserve
	replace "$state/$1" "$2" || die "cannot write $state/$1" "$unwritable"
}

# drop MARKER
drop() {
	[ -z "$dry" ] && { [ -e "$state/$1" ] || [ -h "$state/$1" ]; } || return 0
	rm -rf "${state:?}/$1" || die "cannot remove $state/$1" "$unwritable"
	path=$state/$1
	flush "${path%/*}"
}

# clear_count V does not touch another version's count. Removing needs no room.
clear_count() {
	[ -z "$dry" ] || return 0
	if [ "$1" = "$(name last-started)" ]; then
		replace "$state/start-attempts" 0 2>/dev/null || drop start-attempts
	fi
	case $(line "$state/leave-reason") in "$1 "*) drop leave-reason ;; esac
}

# take_lock keeps deliveries, the launcher and the supervisor from writing in
# between. Recovery matters more: without flock, or after 10 s, it goes on.
take_lock() {
	[ -z "$dry" ] && command -v flock >/dev/null || return 0
	mkdir -p "${lock%/*}" 2>/dev/null && (umask 077 && : >>"$lock") 2>/dev/null || return 0
	exec 9<"$lock"
	waited=0
	until flock -n 9; do
		if [ $((waited += 1)) -gt 10 ]; then
			say "another holdfast still holds $lock; going on without it"
			return
		fi
		sleep 1
	done
}

pin() {
	put rollback-pinned "$1"
	say "${dry:+would have }pinned $1"
	target=$1
}

# unproven MARKER prints the version that a marker names, unless that has been given a new trial since.
unproven() {
	noted=$(line "$state/$1")
	candidate=${noted%% *}
	if present "$candidate" && [ "$noted" = "$candidate $(line "$versions/$candidate/arrival")" ]; then
		printf '%s' "$candidate"
	fi
}

# can_serve V succeeds if V has a release, and one that can run on the host's data.
can_serve() {
	case " $(line "$state/too-old-for-data") " in *" $1 "*) return 1 ;; esac
	[ -e "$versions/$1/release" ]
}

# first_sound FROM TEST VERSION... prints the first version but FROM that is here, has not failed and passes TEST.
first_sound() {
	from=$1 test=$2
	shift 2
	for candidate; do
		if [ "$candidate" != "$from" ] && present "$candidate" && ! failed "$candidate" && "$test" "$candidate"; then
			printf '%s' "$candidate"
			return
		fi
	done
}

# roll_back V WHY
roll_back() {
	known=$(name known-good)
	previous=$(name previous-good)
	back=$(first_sound "$1" can_serve "$known" "$previous" "$(unproven unproven)" "$(unproven previous-unproven)")
	# If no version can run on the data, the last good one waits for a person to restore it.
	[ -n "$back" ] || back=$(first_sound "$1" true "$known" "$previous")
	# V does not even start, and nobody is there to choose. Some program must run, so that
	# a fix can arrive, and known-good did work once.
	if [ -z "$back" ] && [ "$action" = auto ] && [ "$known" != "$1" ] && present "$known"; then back=$known; fi
	[ -n "$back" ] || die "there is no good version to go back to from $1, so the fault is the installation's; nothing was changed" \
		"deliver a version that works, reinstall the package, or choose one with --status and --to"

	why=$(line "$state/leave-reason")
	case $why in "$1 "*) why=${why#"$1 "} ;; *) why=$2 ;; esac
	failed "$1" || put "failed/$1" "$why"
	say "${dry:+would have }marked $1 failed"
	pin "$back"
	# Last: until the pin is there, the count is what makes the launcher call again.
	clear_count "$1"
}

status() {
	for marker in last-started known-good previous-good rollback-pinned; do
		value=$(name "$marker")
		[ -z "$value" ] || present "$value" || value="$value (not here)"
		printf '%-16s %s\n' "$marker" "${value:--}"
	done
	for marker in unproven previous-unproven; do
		value=$(unproven "$marker")
		[ -z "$value" ] || printf '%-16s %s\n' "$marker" "$value"
	done
	value=$(line "$state/too-old-for-data")
	[ -z "$value" ] || printf '%-16s %s\n' too-old-for-data "$value"
	for marker in start-attempts paused-until; do
		value=$(line "$state/$marker")
		case $value in '' | *[!0-9]*) value=- ;; esac
		printf '%-16s %s\n' "$marker" "$value"
	done
	if [ -e "$state/hold" ]; then value=yes; else value=no; fi
	printf '%-16s %s\n' hold "$value"
	say "versions in $versions:"
	for path in "$versions"/*; do
		version=${path##*/}
		if ! valid "$version" || [ ! -d "$path" ] || [ -h "$path" ]; then continue; fi
		value=$(line "$path/arrival")
		case $value in '' | *[!0-9]*) value="copied in by hand" ;; *) value="arrival $value" ;; esac
		present "$version" || value="$value, no usable program"
		! failed "$version" || value="$value, failed: $(line "$state/failed/$version")"
		say "  $version ($value)"
	done
}

# field NAME prints the first text of that name in the JSON on standard input. Its later lines are indented.
field() {
	grep -oE "\"$1\":\"([^\"\\]|\\\\.)*\"" | sed -e 's/^[^:]*:"//' -e 's/"$//' -e 's/\\t/ /g' -e 's/\\n/\
  /g' -e 's/\\\(["\\]\)/\1/g' -e q
}

# supervisor succeeds if one runs, and sets now to its status, less the findings.
supervisor() {
	now=$(head -c 65536 "$live" 2>/dev/null)
	now=${now%%\"findings\":*}
	pid=${now#*\"pid\":}
	pid=${pid%%,*}
	case $pid in '' | *[!0-9]*) return 1 ;; esac
	kill -0 "$pid" 2>/dev/null
}

told() { printf '%s\n' "$now" | field "$1"; }

# serving says whose files are in place, by the record of the last converge.
serving() {
	dir=$(head -c 65536 "$state/record.json" 2>/dev/null | field release)
	dir=${dir%/release}
	if present "${dir##*/}"; then say "${dir##*/} still serves"; else say "the host's files are unchanged"; fi
}

# outcome exits once the supervisor's status holds the result.
outcome() {
	version=$(told version)
	sick=$(told unhealthy)
	case $(told real_state)/$(told state) in
	unproven/*) say "$version serves, but is unproven: $sick" ;;
	*/good | */unhealthy) say "$version serves${sick:+, but is unhealthy: $sick}" ;;
	*/trial)
		[ -n "$(told trial_ends)" ] || return 0
		say "$version serves, and is on trial${sick:+, but is unhealthy: $sick}"
		;;
	*/rebooting) say "the files of $version are in place, and the host is rebooting" ;;
	*/paused) die "holdfast is paused, so $(serving)" "end the pause with: holdfast resume" ;;
	*/blocked | */failed)
		[ "$(serving)" != "$version still serves" ] || die "the files of $version are in place, but: $(told reason)" "$(told next)"
		die "$version is pinned but cannot converge, so $(serving): $(told reason)" "$(told next)"
		;;
	*) return 0 ;;
	esac
	if [ "$(told state)" != rebooting ] && grep -qs '"code":"reboot-due"' "$live"; then say "a reboot is due, to put all of it in force"; fi
	if grep -qs '"code":"still-differs"' "$live"; then say "not everything has gone back; see what has not with: holdfast status"; fi
	exit 0
}

# await waits for the supervisor of the target, if there is one, to say how it went.
await() {
	began=$(date +%s) absent=0
	while :; do
		[ -z "$target" ] || ! failed "$target" || die "$target has failed too: $(line "$state/failed/$target")" "see what runs with: holdfast status"
		# The supervisor moves the pin if it finds that only another version can run on the data.
		pinned=$(name rollback-pinned)
		[ -z "$target" ] || target=${pinned:-$target}
		if supervisor; then
			absent=0
			case $target in '' | "$(told version)") outcome ;; esac
		elif [ $((absent += 1)) -gt 150 ]; then
			die "no supervisor has reported, so for all that is known $(serving)" "see why with: journalctl -u holdfast -n 50"
		fi
		[ $(($(date +%s) - began)) -lt 900 ] || die "there is no result after 15 minutes, and $(serving)" "follow it with: holdfast status"
		sleep 0.2 2>/dev/null || sleep 1
	done
}

restart() {
	if [ -n "$dry" ]; then
		say "nothing was changed"
		return
	elif [ -n "$root" ] || [ -n "$no_restart" ]; then
		say "the service was not restarted${root:+, since HOLDFAST_ROOT is set}"
		# A supervisor that runs stands aside by itself.
		[ -n "$no_restart" ] || [ -z "$target" ] || [ -z "$supervised" ] || await
		return
	elif [ -d /run/systemd/system ]; then
		systemctl restart holdfast.service || die "the service did not come up at its first try" "see why with: journalctl -u holdfast -n 50"
	elif command -v rc-service >/dev/null; then
		rc-service holdfast restart || die "the service did not restart" "see why with: rc-service holdfast status"
	else
		die "the markers are written, but neither systemd nor OpenRC is running" "restart the launcher yourself"
	fi
	# OpenRC returns before the launcher has chosen.
	waited=0
	while [ -n "$target" ] && [ "$(name last-started)" != "$target" ]; do
		[ $((waited += 1)) -le 10 ] || die "the service restarted, but the launcher has not recorded a start of $target" \
			"the disk may be full or read-only; see: holdfast-rollback --status"
		sleep 1
	done
	say "restarted the service${target:+, which started $target}"
	await
}

action='' version='' hold='' dry='' no_restart='' target=''
unwritable="run this as root, and check that the disk is neither full nor read-only"
while [ $# -gt 0 ]; do
	case $1 in
	--back | --unpin | --status | --to | --auto | --to=* | --auto=*)
		[ -z "$action" ] || misused "$1 does not go with --$action"
		action=${1#--}
		case $action in
		*=*) version=${action#*=} action=${action%%=*} ;;
		to | auto)
			[ $# -gt 1 ] || misused "$1 needs a version"
			shift
			version=$1
			;;
		esac
		;;
	--hold) hold=1 ;;
	--dry-run) dry=1 ;;
	--no-restart) no_restart=1 ;;
	--help | -h) usage && exit ;;
	*) misused "unknown argument: $1" ;;
	esac
	shift
done
case $action in to | auto) valid "$version" || misused "not a version name: $version" ;; esac
case $hold$action in 1unpin | 1status | 1auto) misused "--hold does not go with --$action" ;; esac

# The launcher holds the lock while it calls.
supervised=
case $action in status | auto) ;; *)
	take_lock
	! supervisor || supervised=1
	;;
esac
case ${action:-${hold:+stay}} in
status)
	status
	exit
	;;
auto)
	roll_back "$version" "it crashed, hung or was killed on three starts in a row"
	exit
	;;
'' | back)
	version=$(name last-started)
	[ -n "$version" ] || die "$state/last-started names no version, so there is none to roll back from; nothing was changed" \
		"choose one with --status and --to"
	roll_back "$version" "an operator rolled it back with holdfast-rollback"
	;;
to)
	present "$version" || die "there is no version $version with a usable program in $versions; nothing was changed" \
		"list the versions with: holdfast-rollback --status"
	clear_count "$version"
	pin "$version"
	drop "failed/$version"
	;;
stay)
	# A pin differs from last-started only until the next start.
	version=$(name rollback-pinned)
	if ! present "$version"; then
		version=$(name last-started)
		if ! present "$version" || failed "$version"; then
			die "last-started names no version that can be held; nothing was changed" "choose one with --status and --to VERSION --hold"
		fi
	fi
	pin "$version"
	[ "$version" != "$(name last-started)" ] || no_restart=1
	;;
unpin)
	# The hold goes first: by itself, it would make the next automatic rollback outlast deliveries.
	drop hold
	drop rollback-pinned
	say "${dry:+would have }dropped the pin and the hold"
	;;
esac
[ -z "$hold" ] || put hold 1
if [ -n "$target" ] && { [ -n "$hold" ] || [ -e "$state/hold" ]; }; then
	say "${dry:+would have }held the pin: it outlasts deliveries until you run holdfast-rollback --unpin"
fi
paused=$(line "$state/paused-until")
if [ -n "$paused" ] && [ "$paused" -gt "$(date +%s)" ] 2>/dev/null; then
	say "holdfast is paused, so no file changes until you run holdfast resume, or remove $state/paused-until"
fi
exec 9<&-
restart
