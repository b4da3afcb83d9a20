package rehearse

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/layout"
	"holdfast/internal/base/observer"
	"holdfast/internal/release/manifest"
	"holdfast/supervisor/internal/rehearse/box"
)

// skippedFile, in a host's shared directory, gets a line from each program that only stands in for the real one.
const skippedFile = "skipped"

// standIns returns the programs that cannot work in a container, in a form that notes the call and succeeds.
func standIns() (files []box.File) {
	// The variable shows that holdfast has started the caller, which is otherwise a service such as Docker.
	const note = `[ -z "$` + observer.Var + `" ] || echo "${0##*/}" >>` + box.Shared + "/" + skippedFile + "\n"
	program := func(name, start string) box.File {
		return box.File{Path: "/usr/local/sbin/" + name, Data: []byte(start + note), Program: true}
	}
	for _, name := range []string{"update-grub", "update-initramfs", "modprobe"} {
		files = append(files, program(name, "#!/bin/sh\n"))
	}
	// sysctl can change the host's own network, and still fails for a key that does not exist.
	const sysctl = `#!/bin/sh
{ complaints=$(/sbin/sysctl "$@" 2>&1 >&3) && exit; } 3>&1
if printf '%s\n' "$complaints" | grep -v 'permission denied' >&2; then exit 1; fi
`
	files = append(files, program("sysctl", sysctl))
	// systemd runs every generator at each reload. These look for devices, and an empty file turns one off.
	for _, name := range []string{
		"cryptsetup", "getty", "gpt-auto", "hibernate-resume", "integritysetup", "run", "tpm2", "veritysetup",
	} {
		files = append(files, box.File{Path: "/usr/local/lib/systemd/system-generators/systemd-" + name + "-generator"})
	}
	return files
}

// noteSkipped says which of the stand-ins a release has called.
func (r *rehearsal) noteSkipped(h *host) {
	text, _ := durable.ReadFile(filepath.Join(h.Shared, skippedFile), 1<<20) // mostly there is none
	for _, name := range strings.Fields(string(text)) {
		r.note("%s cannot work in a container, so its calls were skipped", name)
	}
}

func (r *rehearsal) setsKernel() bool {
	return slices.ContainsFunc(r.sources(), func(s *source) bool { return setsKernel(s.manifest) })
}

func setsKernel(m *manifest.Manifest) bool {
	return slices.ContainsFunc(m.Surfaces, func(s *manifest.Surface) bool {
		return s.IsWired() && s.Network().Applier == manifest.Sysctl
	})
}

// copyKernelSettings gives a host a plain file for each of this machine's settings, to change in place of the real one.
// Only the settings that a container has for itself, which are most of those of the network, are really tried.
func copyKernelSettings(shared string) error {
	return fs.WalkDir(os.DirFS("/proc/sys"), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil //nolint:nilerr // an interface has gone
		}
		// Looking into binfmt_misc would mount it, and the others are about this machine's interfaces.
		if slices.Contains([]string{"binfmt_misc", "conf", "neigh"}, entry.Name()) && entry.IsDir() {
			return fs.SkipDir
		}
		info, err := entry.Info()
		if err != nil || entry.IsDir() || info.Mode()&0o200 == 0 || name == "vm/stat_refresh" {
			return nil //nolint:nilerr // it is no setting
		}
		value, _ := durable.ReadFile("/proc/sys/"+name, 1<<20) // some can only be written
		path := filepath.Join(shared, observer.KernelDir, name)
		if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return durable.Append(path, strings.NewReader(string(value)), 0o600)
	})
}

// noteLimits says what the release has that a container cannot rehearse.
func (r *rehearsal) noteLimits() {
	if setsKernel(r.release.manifest) {
		r.note("a container shares this machine's kernel, so kernel settings outside its own network were not tried")
	}
	ofKernel := regexp.MustCompile(`^(linux-image|grub|firmware-|u-boot|systemd-boot)|-(dkms|microcode|firmware)\b`)
	for _, need := range r.release.needs.Packages {
		for _, name := range need.Install {
			if ofKernel.MatchString(name) {
				r.note("a container boots without a kernel or a boot loader of its own, so %s was only installed", name)
			}
		}
	}
	for what, dirs := range map[string][]string{
		"kernel or boot loader": {
			"/boot", "/etc/default/grub", "/etc/default/grub.d", "/etc/grub.d", "/etc/initramfs-tools", "/etc/modules",
			"/etc/modules-load.d", "/etc/modprobe.d", "/etc/sysctl.conf", "/etc/sysctl.d", "/etc/apparmor.d",
		},
		"disks or devices":   {"/etc/fstab", "/etc/crypttab", "/etc/udev"},
		"network interfaces": {"/etc/network", "/etc/netplan", "/etc/systemd/network", "/etc/NetworkManager"},
	} {
		for path := range r.release.needs.Paths {
			if slices.ContainsFunc(dirs, func(dir string) bool { return layout.Within(path, dir) }) {
				r.note("a container has no %s of its own, so %s was written and not tried", what, path)
			}
		}
	}
}

// needsDocker reports whether a release counts on a Docker that it does not install itself.
func (r *rehearsal) needsDocker() bool {
	callsDocker := regexp.MustCompile(`(^|[\s;&|(/])docker(-compose)?\s`)
	isDocker := regexp.MustCompile(`^(docker\.io|docker-ce|podman-docker)([=:]|$)`)
	return slices.ContainsFunc(r.sources(), func(s *source) bool {
		uses := s.manifest.ComposeFile != ""
		for _, command := range s.manifest.Commands() {
			uses = uses || callsDocker.MatchString(command.Text)
		}
		for _, surface := range s.manifest.Surfaces {
			spec, ok := surface.Spec.(*manifest.PackageSpec)
			if ok && slices.ContainsFunc(spec.Packages, isDocker.MatchString) {
				return false
			}
			uses = uses || surface.Kind == manifest.Image || s.unitCalls(surface, callsDocker)
		}
		return uses
	})
}

// unitCalls reports whether a surface is a service's unit file whose text matches.
func (s *source) unitCalls(surface *manifest.Surface, pattern *regexp.Regexp) bool {
	if filepath.Ext(surface.Out) != ".service" {
		return false
	}
	// One of the two names a file, or else the surface has its text in the manifest.
	name := cmp.Or(surface.Template, surface.Synced().Source, manifest.FileName)
	text, _ := durable.ReadFile(filepath.Join(s.dir, name), manifest.SizeLimit) // lint has seen to that
	for line := range strings.Lines(string(text)) {
		_, command, _ := strings.Cut(line, "Exec")
		if pattern.MatchString(strings.ReplaceAll(command, "=", " ")) {
			return true
		}
	}
	return false
}
