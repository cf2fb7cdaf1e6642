// Command pack writes the released modules as a module proxy folder. It runs in the SDK's folder.
//
//	pack NATIVE PROXY PLATFORM...
package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	mainModule = "rmqcore.invalid/go"
	// The go command refuses a module whose files are larger than this in all.
	maxModuleBytes = 500 << 20
)

var (
	versionLine = regexp.MustCompile(`(?m)^version = "(.*)"`)
	replaceLine = regexp.MustCompile(`(?m)^\nreplace .*\n`)
)

// files is the content of a module, by path.
type files map[string][]byte

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: pack NATIVE PROXY PLATFORM...")
	}
	if err := pack(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal("pack: ", err)
	}
}

func pack(native, proxy string, chosen []string) error {
	manifest, err := os.ReadFile("../../Cargo.toml")
	if err != nil {
		return err
	}
	found := versionLine.FindSubmatch(manifest)
	if found == nil {
		return errors.New("Cargo.toml has no version")
	}
	version := "v" + string(found[1])

	sdk, err := linkFiles(native, chosen)
	if err != nil {
		return err
	}
	otel := files{}
	err = errors.Join(
		sdk.add(".", "go.mod", "LICENSE", "rmqcore.h", "*.go", "rmqtest/*.go"),
		sdk.add(native, "THIRD-PARTY-LICENSES.txt"),
		otel.add("rmqotel", "go.mod", "LICENSE", "*.go"),
		otel.add(native, "THIRD-PARTY-LICENSES.txt"),
	)
	if err != nil {
		return err
	}
	delete(sdk, "link.go")
	otel["go.mod"] = bytes.Replace(replaceLine.ReplaceAll(otel["go.mod"], nil),
		[]byte(mainModule+" v0.0.0"), []byte(mainModule+" "+version), 1)
	return errors.Join(sdk.publish(proxy, mainModule, version), otel.publish(proxy, mainModule+"/rmqotel", version))
}

// add reads the files of a folder that match the patterns, but no tests.
func (f files) add(folder string, patterns ...string) error {
	for _, pattern := range patterns {
		paths, _ := fs.Glob(os.DirFS(folder), pattern)
		if paths == nil {
			return fmt.Errorf("%s has no %s", folder, pattern)
		}
		for _, path := range paths {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			content, err := os.ReadFile(filepath.Join(folder, path))
			if err != nil {
				return err
			}
			f[path] = content
		}
	}
	return nil
}

// publish writes one version of a module. The same files always give the same bytes.
func (f files) publish(proxy, module, version string) error {
	var paths []string
	size := 0
	for path, content := range f {
		paths, size = append(paths, path), size+len(content)
	}
	if size > maxModuleBytes {
		return fmt.Errorf("%s has %d bytes, and Go allows %d; use release builds, or fewer platforms", module, size, maxModuleBytes)
	}
	slices.Sort(paths)
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	for _, path := range paths {
		entry, err := archive.Create(module + "@" + version + "/" + path)
		if err == nil {
			_, err = entry.Write(f[path])
		}
		if err != nil {
			return err
		}
	}
	folder := filepath.Join(proxy, module, "@v")
	write := func(name string, content []byte) error {
		return os.WriteFile(filepath.Join(folder, name), content, 0o644)
	}
	return errors.Join(
		archive.Close(),
		os.MkdirAll(folder, 0o755),
		write(version+".zip", zipped.Bytes()),
		write(version+".mod", f["go.mod"]),
		write(version+".info", fmt.Appendf(nil, "{\"Version\":%q}\n", version)),
		write("list", []byte(version+"\n")),
	)
}
