// Package api holds the package to the public names and shapes that it was released with.
package api

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"testing"

	. "rmqcore.invalid/go/internal/testenv"
)

// load reads the main package, or the one in a folder of it.
func load(t *testing.T, folder string) *types.Package {
	compiled := func(importPath string) (io.ReadCloser, error) {
		list := exec.Command("go", "list", "-C", "../../"+folder, "-export", "-f", "{{.Export}}", importPath)
		return os.Open(strings.TrimSpace(Output(t, list)))
	}
	return Must(importer.ForCompiler(token.NewFileSet(), "gc", compiled).Import(path.Join("rmqcore.invalid/go", folder)))
}

func TestEveryStructCanGainAField(t *testing.T) {
	scope := load(t, "").Scope()
	for _, name := range scope.Names() {
		fields, isStruct := scope.Lookup(name).Type().Underlying().(*types.Struct)
		if !isStruct || !token.IsExported(name) {
			continue
		}
		needsKeys := false
		for i := range fields.NumFields() {
			needsKeys = needsKeys || !fields.Field(i).Exported()
		}
		// A TopicQueue is a map key, so it can gain only comparable fields.
		if !needsKeys || types.Comparable(fields) != (name == "TopicQueue") {
			t.Errorf("programs can compare a %s or write one without keys; start it with `_ growable`", name)
		}
	}
}

func TestThePublicAPIOnlyGrows(t *testing.T) {
	present := describe(load(t, ""))
	for _, folder := range []string{"rmqtest", "rmqotel"} {
		for _, line := range describe(load(t, folder)) {
			present = append(present, folder+": "+line)
		}
	}
	released := strings.Split(strings.TrimSpace(string(Must(os.ReadFile("api.txt")))), "\n")
	for _, line := range released {
		if !slices.Contains(present, line) {
			t.Errorf("removed or changed, which breaks programs: %s", line)
		}
	}
	for _, line := range present {
		if !slices.Contains(released, line) {
			t.Errorf("new, so add it to api.txt: %s", line)
		}
	}
}

// describe gives a line for each exported name, field and method.
func describe(pkg *types.Package) (lines []string) {
	add := func(format string, arguments ...any) { lines = append(lines, fmt.Sprintf(format, arguments...)) }
	show := func(t types.Type) string { return types.TypeString(t, types.RelativeTo(pkg)) }
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			if name == "Version" {
				add("const Version %s", show(object.Type()))
			} else {
				add("const %s %s = %s", name, show(object.Type()), object.Val())
			}
		case *types.TypeName:
			if fields, isStruct := object.Type().Underlying().(*types.Struct); isStruct {
				add("type %s struct", name)
				for i := range fields.NumFields() {
					if field := fields.Field(i); field.Exported() {
						add("%s", strings.TrimSpace(fmt.Sprintf("field %s.%s %s %s", name, field.Name(), show(field.Type()), fields.Tag(i))))
					}
				}
			} else {
				add("type %s %s", name, show(object.Type().Underlying()))
			}
			methods := types.NewMethodSet(types.NewPointer(object.Type()))
			for i := range methods.Len() {
				if method := methods.At(i).Obj(); method.Exported() {
					receiver := method.Type().(*types.Signature).Recv().Type()
					if len(methods.At(i).Index()) == 1 {
						add("method (%s) %s%s", show(receiver), method.Name(), strings.TrimPrefix(show(method.Type()), "func"))
					} else if line := fmt.Sprintf("type %s embeds %s", name, show(receiver)); !slices.Contains(lines, line) {
						add("%s", line)
					}
				}
			}
		default:
			add("%s", types.ObjectString(object, types.RelativeTo(pkg)))
		}
	}
	return lines
}
