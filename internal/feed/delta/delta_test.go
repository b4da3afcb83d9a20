package delta

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"holdfast/internal/testkit"
)

// tree holds files by name. As in testkit, one that starts with "#!" is executable.
type tree = map[string]string

func files(t tree) (list []File) {
	for _, name := range slices.Sorted(maps.Keys(t)) {
		data := []byte(t[name])
		list = append(list, File{name, bytes.HasPrefix(data, []byte("#!")), data, sha256.Sum256(data)})
	}
	return list
}

func made(t testing.TB, from, to tree) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := Make(t.Context(), &out, files(from), files(to)); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func applied(t testing.TB, delta []byte, from tree) (tree, error) {
	old, dir := Old{t.TempDir(), slices.Collect(maps.Keys(from))}, t.TempDir()
	testkit.WriteTree(t, old.Dir, from)
	err := Apply(t.Context(), bytes.NewReader(delta), int64(len(delta)), old, New{
		Dir:  dir,
		Room: func(int64) error { return nil },
		Admit: func(name string, size int64) error {
			if !filepath.IsLocal(name) || size > 64<<20 {
				return errors.New("refused")
			}
			return os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755)
		},
	})
	return testkit.ReadTree(t, dir), err
}

// roundTrip returns the size of a delta that gave the right tree.
func roundTrip(t *testing.T, from, to tree) int {
	t.Helper()
	delta := made(t, from, to)
	if got, err := applied(t, delta, from); err != nil || !maps.Equal(got, to) {
		t.Fatalf("the delta gave another tree: %v", err)
	}
	return len(delta)
}

// noise returns bytes from an alphabet of the given size.
func noise(r *rand.Rand, n, alphabet int) string {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.IntN(alphabet))
	}
	return string(b)
}

// mutated inserts, deletes, moves and changes pieces of text.
func mutated(r *rand.Rand, text string) string {
	for range r.IntN(8) {
		from := r.IntN(len(text) + 1)
		to := from + r.IntN(len(text)-from+1)
		switch piece := []byte(text[from:to]); r.IntN(4) {
		case 0:
			text = text[:from] + noise(r, r.IntN(100), 256) + text[from:]
		case 1:
			text = text[:from] + text[to:]
		case 2:
			text = string(piece) + text[:from] + text[to:]
		default:
			for i, step := 0, 1+r.IntN(12); i < len(piece); i += step {
				piece[i] += byte(1 + r.IntN(200))
			}
			text = text[:from] + string(piece) + text[to:]
		}
	}
	return text
}

func TestRandomTreesArriveWhole(t *testing.T) {
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 1))
		from, to := tree{}, tree{}
		for i := range r.IntN(5) {
			name := fmt.Sprintf("d%d/f%d", r.IntN(2), i)
			from[name] = noise(r, []int{0, 3, 40, 5000, 400_000}[r.IntN(5)], []int{1, 2, 256}[r.IntN(3)])
			switch r.IntN(7) {
			case 0:
			case 1:
				to[name] = from[name]
			case 2:
				to[name+"/now-a-directory"] = from[name]
			case 3:
				to[name+"-renamed"] = "#!" + mutated(r, from[name])
			default:
				to[name] = mutated(r, from[name])
			}
		}
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { roundTrip(t, from, to) })
	}
}

func TestADeltaCostsWhatChanged(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	random, repetitive, many := noise(r, 2<<20, 256), "", tree{}
	for i := range 300 {
		many["f"+strconv.Itoa(i)] = noise(r, 100, 256)
		repetitive += string(bytes.Repeat(fmt.Appendf(nil, "%d,the same words in each line\n", i), 100))
	}
	insert := func(text string) string { return text[:len(text)/3] + "nine more" + text[len(text)/3:] }
	for name, c := range map[string][2]tree{
		"many unchanged files":        {many, many},
		"a moved file":                {{"a": random}, {"b": random}},
		"an insertion":                {{"a": random}, {"a": insert(random)}},
		"an insertion under new name": {{"model-1": random, "other": "x"}, {"model-2": insert(random)}},
		"an insertion among repeats":  {{"a": repetitive}, {"a": insert(repetitive)}},
		"swapped halves":              {{"a": random}, {"a": random[1<<20:] + random[:1<<20]}},
	} {
		if size := roundTrip(t, c[0], c[1]); size > 300 {
			t.Errorf("%s: %d bytes", name, size)
		}
	}
}

func TestAnotherOldTreeIsAMismatch(t *testing.T) {
	text := noise(rand.New(rand.NewPCG(1, 3)), 1000, 256)
	delta := made(t, tree{"patched": text, "kept": "same"}, tree{"patched": text + "more", "kept": "same"})
	for name, old := range map[string]tree{
		"an edited source":      {"patched": "x" + text[1:], "kept": "same"},
		"a shorter source":      {"patched": text[:10], "kept": "same"},
		"a missing source":      {"kept": "same"},
		"an edited other file":  {"patched": text, "kept": "SAME"},
		"a missing other file":  {"patched": text},
		"a file that was added": {"patched": text, "kept": "same", "extra": ""},
	} {
		if _, err := applied(t, delta, old); !errors.Is(err, ErrMismatch) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

// A delta is signed, but no damage to one may give a wrong tree, a panic or a hang.
func FuzzApply(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 4))
	from := tree{"a": noise(r, 300, 256), "b": "kept", "c": "moved"}
	to := tree{"a": "new" + from["a"][:99] + "!" + from["a"][100:], "b": "kept", "d": "moved"}
	sound := made(f, from, to)
	for i := 0; i < len(sound); i += 5 {
		damaged := bytes.Clone(sound)
		damaged[i] ^= 4
		f.Add(damaged)
		f.Add(sound[:i])
	}
	f.Fuzz(func(t *testing.T, delta []byte) {
		if got, err := applied(t, delta, from); err == nil && !maps.Equal(got, to) {
			t.Errorf("accepted %q", got)
		}
	})
}
