package architecture

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/constant"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"holdfast/internal/manifest"
	"holdfast/internal/testkit"
)

// checked is one package with the meaning of each name in it.
type checked struct {
	*types.Package
	*types.Info
	fset  *token.FileSet
	files []*ast.File
}

func (c checked) fileOf(pos token.Pos) string { return filepath.Base(c.fset.File(pos).Name()) }

// loadCore type-checks the engine and the run loop.
var loadCore = sync.OnceValues(func() (core []checked, err error) {
	list := exec.Command("go", "list", "-trimpath", "-export", "-deps", "-json=ImportPath,Dir,Export,GoFiles,DepOnly", "./reconcile/...", "./supervisor/internal/loop/...")
	list.Dir, list.Env = testkit.Source(), append(os.Environ(), "CGO_ENABLED=0")
	out, err := list.Output()
	if err != nil {
		return nil, err
	}
	fset, exports := token.NewFileSet(), map[string]string{}
	config := types.Config{Importer: importer.ForCompiler(fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var listed struct {
			ImportPath, Dir, Export string
			GoFiles                 []string
			DepOnly                 bool
		}
		if err := decoder.Decode(&listed); err != nil {
			return nil, err
		}
		if exports[listed.ImportPath] = listed.Export; listed.DepOnly {
			continue
		}
		c := checked{fset: fset, Info: &types.Info{Uses: map[*ast.Ident]types.Object{}, Types: map[ast.Expr]types.TypeAndValue{}}}
		for _, name := range listed.GoFiles {
			file, err := parser.ParseFile(fset, filepath.Join(listed.Dir, name), nil, 0)
			if err != nil {
				return nil, err
			}
			c.files = append(c.files, file)
		}
		if c.Package, err = config.Check(listed.ImportPath, fset, c.files, c.Info); err != nil {
			return nil, err
		}
		core = append(core, c)
	}
	return core, nil
})

func core(t *testing.T) map[string]checked {
	t.Helper()
	list, err := loadCore()
	if err != nil {
		t.Fatal(err)
	}
	byName := map[string]checked{}
	for _, c := range list {
		byName[c.Name()] = c
	}
	return byName
}

func (c checked) inspect(visit func(ast.Node)) {
	for _, file := range c.files {
		ast.Inspect(file, func(node ast.Node) bool { visit(node); return true })
	}
}

// text returns the value of an expression that is a constant string, however it is spelled.
func (c checked) text(node ast.Node) string {
	if expr, ok := node.(ast.Expr); ok && c.Types[expr].Value != nil && c.Types[expr].Value.Kind() == constant.String {
		return constant.StringVal(c.Types[expr].Value)
	}
	return ""
}

func TestThePlannerAndTheTransactionNameNoKindAndNoDriver(t *testing.T) {
	packages, names := core(t), map[string]bool{}
	for _, kind := range manifest.Kinds {
		names[kind.Name] = true
	}
	packages["driver"].inspect(func(node ast.Node) {
		if call, ok := node.(*ast.CallExpr); ok && types.ExprString(call.Fun) == "register" {
			names[packages["driver"].text(call.Args[0])] = true
		}
	})
	if delete(names, ""); !names["in-place"] || !names["nftables"] {
		t.Fatalf("the drivers were not found among %v", names)
	}
	for _, c := range []checked{packages["plan"], packages["txn"], packages["reconcile"]} {
		c.inspect(func(node ast.Node) {
			named := c.text(node)
			if ident, ok := node.(*ast.Ident); ok && c.Uses[ident] != nil && c.Uses[ident].Pkg() != nil && c.Uses[ident].Pkg().Name() == "manifest" {
				// A surface's Kind or Spec is a way to tell kinds apart without their names.
				if ident.Name == "Kind" || strings.HasSuffix(ident.Name, "Spec") {
					t.Errorf("%s uses %s", c.fset.Position(node.Pos()), ident.Name)
				}
			}
			if names[named] {
				t.Errorf("%s names %q", c.fset.Position(node.Pos()), named)
			}
		})
	}
}

func TestFilesDependOnEachOtherInOneDirection(t *testing.T) {
	for _, c := range core(t) {
		// uses[a][b] is a name that file a uses and file b declares.
		uses := map[string]map[string]string{}
		for ident, object := range c.Uses {
			if from := c.fileOf(ident.Pos()); object.Pkg() == c.Package && c.fileOf(object.Pos()) != from {
				if uses[from] == nil {
					uses[from] = map[string]string{}
				}
				uses[from][c.fileOf(object.Pos())] = ident.Name
			}
		}
		cleared := map[string]bool{}
		var follow func(path []string)
		follow = func(path []string) {
			last := path[len(path)-1]
			for _, next := range slices.Sorted(maps.Keys(uses[last])) {
				if i := slices.Index(path, next); i >= 0 {
					t.Errorf("%s: %s, which uses %s of %s", c.Path(), strings.Join(path[i:], " uses "), uses[last][next], next)
				} else if !cleared[next] {
					follow(append(slices.Clip(path), next))
				}
			}
			cleared[last] = true
		}
		for _, file := range slices.Sorted(maps.Keys(uses)) {
			if !cleared[file] {
				follow([]string{file})
			}
		}
	}
}

// A bag is a struct whose state anyone may change from anywhere. So a type's methods stay
// within a few files, and so do the writes to the fields that it keeps to its own package.
func TestNoStructIsABagThatManyFilesShare(t *testing.T) {
	const fileLimit = 3
	for _, c := range core(t) {
		owners, shared := map[types.Object]string{}, map[string]map[string]bool{}
		share := func(name string, pos token.Pos) {
			if shared[name] == nil {
				shared[name] = map[string]bool{}
			}
			shared[name][c.fileOf(pos)] = true
		}
		for _, name := range c.Scope().Names() {
			named, isType := c.Scope().Lookup(name).Type().(*types.Named)
			if !isType || named.Obj().Name() != name {
				continue
			}
			for method := range named.Methods() {
				share(name, method.Pos())
			}
			if fields, ok := named.Underlying().(*types.Struct); ok {
				for field := range fields.Fields() {
					if !field.Exported() {
						owners[field] = name
					}
				}
			}
		}
		c.inspect(func(node ast.Node) {
			if assignment, ok := node.(*ast.AssignStmt); ok {
				for _, target := range assignment.Lhs {
					if index, ok := target.(*ast.IndexExpr); ok {
						target = index.X
					}
					if selector, ok := target.(*ast.SelectorExpr); ok && owners[c.Uses[selector.Sel]] != "" {
						share(owners[c.Uses[selector.Sel]], selector.Pos())
					}
				}
			}
		})
		for name, files := range shared {
			if len(files) > fileLimit {
				t.Errorf("%s.%s is spread over %q, and the limit is %d files", c.Name(), name, slices.Sorted(maps.Keys(files)), fileLimit)
			}
		}
	}
}
