package boot

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
)

// A bad /etc/fstab stops every kernel, in emergency mode, where holdfast does not run and /var may not be mounted.
// So while a version that may stop the boot is on trial, rescueDir holds the files as they were, and a unit puts
// them back with only sh. It leaves a note, for which the next converge fails the version.

const (
	rescueDir  = layout.EtcDir + "/rescue"
	rescueUnit = "holdfast-rescue.service"
	rescueLink = unitDir + "/emergency.target.wants/" + rescueUnit
	// The script writes the first note when it has run, and the second if the next boot has failed too.
	rescuedNote = rescueDir + "/rescued"
	inVainNote  = rescueDir + "/in-vain"
)

// rescueUnitText leaves alone an emergency mode that a person has asked for, at the boot or after it.
const rescueUnitText = `# Written by holdfast, for as long as a version is on trial.
[Unit]
Description=Go back from a version that has stopped the boot
DefaultDependencies=no
After=systemd-remount-fs.service
Before=emergency.service
ConditionPathExists=!` + layout.RunDir + `
ConditionKernelCommandLine=!emergency
ConditionKernelCommandLine=!systemd.unit=emergency.target

[Service]
Type=oneshot
TimeoutStartSec=5min
ExecStart=/bin/sh ` + rescueDir + `/script
`

// rescueScript writes its note first: a boot that it has mended must never pass for a sound one.
const rescueScript = `# Written by holdfast. systemd runs this if the boot ends in emergency mode.
cd ` + rescueDir + ` || exit
mount --options-source disable -o remount,rw /
again=
[ -e rescued ] || again=yes
touch rescued || exit
sync
for name in fstab crypttab; do
	[ -e "$name" ] || [ -e "/etc/$name" ] || continue
	[ -e "$name" ] && [ "$(cat "$name")" = "$(cat "/etc/$name")" ] && continue
	[ ! -e "/etc/$name" ] || cp "/etc/$name" "$name.failed"
	if [ -e "$name" ]; then
		cp -p "$name" "$name.new" && sync && mv "$name.new" "/etc/$name" && again=yes
	else
		rm "/etc/$name" && again=yes
	fi
done
[ -n "$again" ] || touch in-vain
sync
[ -z "$again" ] || exec systemctl reboot --force
`

// Rescue is the way back from emergency mode.
type Rescue struct{ Layout layout.Layout }

// InPlace reports whether any of it is on the host.
func (r Rescue) InPlace() bool { return r.has(rescueDir) }

func (r Rescue) has(path string) bool { return durable.Present(r.Layout.Path(path)) }

// Prepare keeps the files as they are now, unless it has done so for a version that is still on trial.
func (r Rescue) Prepare() error {
	if r.has(rescueLink) && r.InPlace() {
		return nil
	}
	if err := durable.MkdirAll(r.Layout.Path(rescueDir), 0o700); err != nil {
		return err
	}
	for file := range strings.FieldsSeq(mountFiles) {
		if err := r.copy(file, rescueDir+"/"+path.Base(file)); err != nil {
			return err
		}
	}
	for _, f := range []textFile{{rescueDir + "/script", rescueScript}, {unitDir + "/" + rescueUnit, rescueUnitText}} {
		if err := durable.WriteWithDirs(r.Layout.Path(f.path), []byte(f.content), 0o644); err != nil {
			return err
		}
	}
	link := r.Layout.Path(rescueLink)
	if err := durable.MkdirAll(path.Dir(link), 0o755); err != nil {
		return err
	}
	if err := durable.Symlink("../"+rescueUnit, link); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.SyncDir(path.Dir(link))
}

// copy copies a file of the host with its mode, if it is there.
func (r Rescue) copy(from, to string) error {
	info, err := os.Stat(r.Layout.Path(from))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	data, err := durable.ReadFile(r.Layout.Path(from), textLimit)
	if err != nil {
		return err
	}
	return durable.WriteWithDirs(r.Layout.Path(to), data, info.Mode().Perm())
}

// Failure returns what has been needed to boot the host, or nil. If the old files
// ended in emergency mode too, the fault was the host's.
func (r Rescue) Failure() error {
	if !r.has(rescuedNote) || r.has(inVainNote) {
		return nil
	}
	return errors.New("the boot ended in emergency mode, and the host came up once its old files were back")
}

// Forget removes the notes. What the script has replaced is kept, since a person may have written some of it.
func (r Rescue) Forget() error {
	for file := range strings.FieldsSeq(mountFiles) {
		name := path.Base(file) + ".failed"
		if !r.has(rescueDir + "/" + name) {
			continue
		}
		if err := durable.MkdirAll(r.Layout.State("saved"), 0o700); err != nil {
			return err
		}
		if err := r.copy(rescueDir+"/"+name, layout.StateDir+"/saved/"+name); err != nil {
			return err
		}
		if err := durable.Delete(r.Layout.Path(rescueDir + "/" + name)); err != nil {
			return err
		}
	}
	if err := durable.Delete(r.Layout.Path(rescuedNote)); err != nil {
		return err
	}
	return durable.Delete(r.Layout.Path(inVainNote))
}

// Remove takes all of it away, the link first.
func (r Rescue) Remove() error {
	link := r.Layout.Path(rescueLink)
	for _, file := range []string{link, r.Layout.Path(unitDir + "/" + rescueUnit)} {
		if err := durable.Delete(file); err != nil {
			return err
		}
	}
	if durable.Present(path.Dir(link)) {
		if err := durable.RemoveEmptyDir(path.Dir(link)); err != nil {
			return err
		}
	}
	if err := r.Forget(); err != nil {
		return err
	}
	return durable.RemoveAll(r.Layout.Path(rescueDir))
}
