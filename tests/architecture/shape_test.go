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
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"holdfast/internal/release/manifest"
	"holdfast/internal/testkit"
)

// checked is one package with the meaning of each name in it.
type checked struct {
	*types.Package
	*types.Info
	fset  *token.FileSet
	files []*ast.File
}

// loadCore type-checks the engine.
var loadCore = sync.OnceValues(func() (core []checked, err error) {
	list := exec.Command("go", "list", "-trimpath", "-export", "-deps", "-json=ImportPath,Dir,Export,GoFiles,DepOnly", "./reconcile/...")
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
	packages["kinds"].inspect(func(node ast.Node) {
		if row, ok := node.(*ast.KeyValueExpr); ok {
			names[packages["kinds"].text(row.Key)] = true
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
