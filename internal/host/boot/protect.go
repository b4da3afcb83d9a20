package boot

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"holdfast/internal/base/durable"
	"holdfast/internal/base/report"
)

// Begin takes in this boot, before a converge. With healthy, the files that are being tried become the default.
func (h *Host) Begin(ctx context.Context, healthy bool) error {
	report.Step(ctx, "looking at the boot files", copyTime)
	if h.State.lost || h.goodIsGone() {
		h.State = State{}
		return h.Protect(ctx, h.Obstacle())
	}
	flagSet := strings.Contains(h.read(Dir+"/"+flagName), "\nholdfast_try=1\n")
	h.State = h.State.AfterBoot(Booted{Machine: h.Machine, FlagSet: flagSet})
	if healthy {
		h.State = h.State.Proved()
	}
	return h.commit()
}

// CheckRoom fails if /boot cannot hold a change, with the copy that Protect would make if copies is set.
// The new files are taken to be a quarter larger than those that are running.
func (h *Host) CheckRoom(c Change, copies bool) error {
	size := func(name string) uint64 {
		info, err := os.Stat(h.path(File{Name: name + h.Machine.Kernel}))
		if err != nil {
			return 0
		}
		return uint64(info.Size())
	}
	kernel := size("vmlinuz-")
	initramfs := size("initrd.img-")
	var need uint64
	if c.Kernels > 0 {
		need += uint64(c.Kernels) * (kernel + initramfs) * 5 / 4
	}
	if c.Initramfs { // the new one is written beside the old
		need += initramfs * 5 / 4
	}
	if copies && h.State.Good == nil {
		const texts = 1 << 20
		need += kernel + initramfs + texts
	}
	free, err := durable.Free(h.Layout.Path(bootDir))
	if need == 0 || (err == nil && free >= need) {
		return nil
	}
	if err == nil {
		const format = "%s has %d MiB free, and this change of the boot files needs %d MiB there"
		err = fmt.Errorf(format, bootDir, free>>20, need>>20+1)
	}
	return report.Hint(err, "make room, as by removing the kernels that the host no longer boots")
}

// Protect makes a copy of the running files GRUB's default, unless an earlier one still is, and has nothing
// tried until Settle. Given an obstacle, it only records that the change is made without a fallback.
func (h *Host) Protect(ctx context.Context, obstacle string) error {
	report.Step(ctx, "protecting the boot files", copyTime)
	if obstacle != "" {
		boot := h.Machine.Boot
		h.State = State{Boot: boot, NoFallback: obstacle, NoFallbackIn: boot, Unwritable: h.State.Unwritable}
		return h.commit()
	}
	if h.State.Good == nil {
		if err := h.copyRunning(ctx); err != nil {
			return errors.Join(fmt.Errorf("copy the boot files that are running: %w", err), h.commit())
		}
	}
	h.State.Changing = true
	return h.commit()
}

func (h *Host) copyRunning(ctx context.Context) error {
	menu := h.menu()
	good, err := h.hashed(ctx, entryOf(menu, h.Machine.Kernel))
	if err != nil {
		return err
	}
	good.Args = h.Machine.args()
	if err := h.keep(ctx, good, "good", copyFile); err != nil {
		return err
	}
	next := State{Good: &good, Boot: h.Machine.Boot}
	// The menu's first entry may be someone else's change that has never been booted. It then needs a try too.
	if first := menu[0]; h.Machine.matches(first) {
		first.Files = good.Files
		next.AcceptedID = first.ID()
	}
	h.State = next
	return nil
}

// Check fails if a converge has left GRUB's own menu with nothing that could boot.
func (h *Host) Check(ctx context.Context, leaving []string) error {
	if h.State.Good == nil || !h.bootsFirstEntry() {
		return nil
	}
	entry, _ := firstStaying(h.menu(), leaving)
	if len(entry.Files) == 0 {
		return fmt.Errorf("the first entry of %s boots no kernel of %s", grubMenu, bootDir)
	}
	for _, f := range entry.Files {
		if !durable.Exists(h.path(f)) {
			return fmt.Errorf("%s names %s, which is not in %s", grubMenu, f.Name, bootDir)
		}
	}
	report.Step(ctx, "checking the kernel", copyTime)
	if isDamaged(entry.Kernel, h.path(entry.Files[0]), h.kept(h.State.Good.Files[0])) {
		return fmt.Errorf("%s/%s is damaged: it does not match its own checksum", bootDir, entry.Files[0].Name)
	}
	return nil
}

// Settle follows each converge. It has the next boot try what GRUB's own menu would boot or, if that needs no
// try, leaves GRUB to itself. It also follows a kernel that someone else installs meanwhile.
func (h *Host) Settle(ctx context.Context, c Converge) error {
	if h.State.Good == nil {
		return nil
	}
	report.Step(ctx, "settling the boot files", copyTime)
	if obstacle := h.Obstacle(); obstacle != "" && h.State.Changing {
		return h.Protect(ctx, obstacle)
	}
	now, isFirst := firstStaying(h.menu(), c.Leaving)
	if len(now.Files) == 0 {
		return fmt.Errorf("the first entry of %s boots no kernel of %s", grubMenu, bootDir)
	}
	now, err := h.linked(ctx, now)
	if err != nil {
		return fmt.Errorf("keep the new boot files for their try: %w", err)
	}
	h.State = h.State.AfterConverge(now, c, h.Machine.Kernel)
	if h.State.Phase == Accepted && isFirst && !h.State.RebootDue(h.Machine.Kernel) {
		h.State = State{}
	}
	return h.commit()
}

// linked returns an entry of the menu with its files hashed, and linked into Dir.
func (h *Host) linked(ctx context.Context, e Entry) (Entry, error) {
	if h.isLinked(e) && !h.State.Changing {
		e.Files = h.State.New.Files
		return e, nil
	}
	e, err := h.hashed(ctx, e)
	if err != nil {
		return e, err
	}
	return e, h.keep(ctx, e, "new", linkFile)
}

// Needs reports whether a package holds a part of the running kernel, or of the one to fall back to.
func (h *Host) Needs(name string) bool {
	return BelongsTo(name, h.Machine.Kernel) || BelongsTo(name, h.FallbackKernel())
}

// FallbackKernel returns the release of the kernel that a try would fall back to.
func (h *Host) FallbackKernel() string {
	if h.State.Good != nil {
		return h.State.Good.Kernel
	}
	return h.Machine.Kernel
}
