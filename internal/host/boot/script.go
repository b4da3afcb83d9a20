package boot

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// The names in Dir, besides those of kernels and initramfs files.
const (
	menuName = "menu.cfg"
	flagName = "try"
	sumsName = "sums"
)

const goodID = "good"

// hookLines do nothing once Dir is gone. GRUB sets config_directory to the directory of grub.cfg.
const hookLines = `# BEGIN holdfast boot
set holdfast_grub="${config_directory}"
if [ -z "${holdfast_grub}" ]; then set holdfast_grub="${prefix}"; fi
set holdfast_dir="${holdfast_grub}/holdfast"
if [ -f "${holdfast_dir}/menu.cfg" ]; then source "${holdfast_dir}/menu.cfg"; fi
# END holdfast boot
`

const goodEntry = `# Written by holdfast, until the new boot files have proved themselves.
menuentry 'holdfast: the boot files that last worked' --unrestricted --id holdfast-good {
  load_video
  %s
  %s
}
`

// tryEntry ends in a reboot, since GRUB would otherwise wait for a key when it cannot load a file. A
// kernel with a damaged body would halt in silence, and only the hashes show that.
const tryEntry = `menuentry 'holdfast: the new boot files, once' --unrestricted --id holdfast-try {
  load_video
  if hashsum --hash sha256 --prefix "${holdfast_dir}" --check "${holdfast_dir}/sums"; then
    if %s; then
      if %s; then boot; fi
    fi
  fi
  reboot
}
`

// choice leaves the default alone after grub-reboot, and when someone has removed the copy, or the copied kernel
// with its modules. The new files are tried only once the cleared flag is on the disk.
const choice = `if [ "${boot_once}" != true%s -a -f "${holdfast_grub}/../%s" ]; then
  set default=holdfast-good
%sfi
`

// tryChoice passes over a new kernel that has been removed since, as by an earlier program's rollback.
const tryChoice = `  load_env --file "${holdfast_dir}/try" holdfast_try
  if [ "${holdfast_try}" = 1 ]; then
    set holdfast_try=0
    if save_env --file "${holdfast_dir}/try" holdfast_try; then
      if [ -f "${holdfast_grub}/../%s" ]; then set default=holdfast-try; fi
    fi
  fi
`

// menuScript returns the content of menu.cfg.
func menuScript(s State) string {
	linux, initrd := loadCommands(*s.Good, marker+goodID)
	script := fmt.Sprintf(goodEntry, linux, initrd)
	tries := ""
	if s.Phase == Untried || s.Phase == Trying {
		linux, initrd = loadCommands(*s.New, tryParameters(*s.New))
		script += fmt.Sprintf(tryEntry, linux, initrd)
		tries = fmt.Sprintf(tryChoice, s.New.Files[0].Name)
	}
	var hasCopy strings.Builder
	for _, f := range s.Good.Files {
		hasCopy.WriteString(` -a -f "${holdfast_dir}/` + f.Kept + `"`)
	}
	return script + fmt.Sprintf(choice, hasCopy.String(), s.Good.Files[0].Name, tries)
}

func loadCommands(e Entry, added string) (linux, initrd string) {
	path := func(f File) string { return ` "${holdfast_dir}/` + f.Kept + `"` }
	linux = "linux" + path(e.Files[0]) + " " + e.Args + " " + added
	if len(e.Files) == 1 {
		return linux, "true"
	}
	initrd = "initrd"
	for _, f := range e.Files[1:] {
		initrd += path(f)
	}
	return linux, initrd
}

// tryParameters have each way in which a boot can fail end in a reset. initramfs-tools follows panic too.
func tryParameters(e Entry) string {
	added := marker + e.ID() + " systemd.crash_reboot systemd.wants=" + DeadlineUnit
	for _, word := range slices.Backward(scriptWords(e.Args)) {
		if value, isPanic := strings.CutPrefix(word, "panic="); isPanic {
			if seconds, _ := strconv.Atoi(value); seconds > 0 {
				return added
			}
			break
		}
	}
	return added + " panic=10"
}

func sumsText(e Entry) (text string) {
	for _, f := range e.Files {
		text += f.SHA256 + "  " + f.Kept + "\n"
	}
	return text
}

// flagBlock returns an environment block, whose size GRUB never changes.
func flagBlock(set bool) string {
	const size = 1024
	block := "# GRUB Environment Block\nholdfast_try=0\n"
	if set {
		block = "# GRUB Environment Block\nholdfast_try=1\n"
	}
	return block + strings.Repeat("#", size-len(block))
}

// DeadlineUnit reboots a host whose try has not become healthy in time. Only a try's command line starts it.
const DeadlineUnit = "holdfast-boot-deadline.timer"

const deadlineService = "holdfast-boot-deadline.service"

// deadlineUnits work in emergency mode too, and need nothing of the boot to have succeeded.
const (
	deadlineTimerText = `# Written by holdfast, until the new boot files have proved themselves.
[Unit]
Description=Deadline for the new boot files
DefaultDependencies=no
IgnoreOnIsolate=yes

[Timer]
OnBootSec=15min
AccuracySec=1s
`
	deadlineServiceText = `# Written by holdfast, until the new boot files have proved themselves.
[Unit]
Description=Reboot onto the boot files that last worked
DefaultDependencies=no
SuccessAction=reboot-force
FailureAction=reboot-force

[Service]
Type=oneshot
ExecStart=/bin/true
`
)
