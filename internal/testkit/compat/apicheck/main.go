// Command apicheck compares a module's exported API with stored export data, using apidiff.
// It is a module of its own, so that Streamer does not depend on what it needs.
//
//	apicheck FOLDER FILE...       fails if the module in FOLDER would break a user of any FILE's API
//	apicheck -write FOLDER FILE   stores the API of the module in FOLDER
package main

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"go/token"
	"go/types"
	"os"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

// module has a module's path and its public packages.
type module = apidiff.Module

func main() {
	write := flag.Bool("write", false, "store the API, in place of checking it")
	flag.Parse()
	var err error
	switch {
	case *write && flag.NArg() == 2:
		err = store(flag.Arg(0), flag.Arg(1))
	case !*write && flag.NArg() >= 2:
		err = check(flag.Arg(0), flag.Args()[1:])
	default:
		err = errors.New("usage: apicheck FOLDER FILE... or apicheck -write FOLDER FILE")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func check(folder string, files []string) error {
	current, err := load(token.NewFileSet(), folder)
	if err != nil {
		return err
	}
	var broken []string
	for _, file := range files {
		released, err := read(file)
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
		for _, change := range apidiff.Changes(flatten(released), flatten(current)).Changes {
			message := plainNames.Replace(change.Message)
			if !change.Compatible && !strings.HasPrefix(message, newArithmetic) {
				broken = append(broken, file+": "+message)
			}
		}
	}
	if broken != nil {
		return errors.New(strings.Join(broken, "\n"))
	}
	return nil
}

// newArithmetic starts the report on the one constant whose purpose is to change.
const newArithmetic = "executor.ArithmeticVersion: value changed"

func load(files *token.FileSet, folder string, buildFlags ...string) (*module, error) {
	mode := packages.NeedName | packages.NeedTypes | packages.NeedModule
	loaded, err := packages.Load(&packages.Config{Mode: mode, Dir: folder, Fset: files, BuildFlags: buildFlags}, "./...")
	if err != nil {
		return nil, err
	}
	m := &module{}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			return nil, p.Errors[0]
		}
		if p.Name != "main" && !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			m.Path = p.Module.Path
			m.Packages = append(m.Packages, p.Types)
		}
	}
	if m.Packages == nil {
		return nil, fmt.Errorf("%s has no public package", folder)
	}
	return m, nil
}

// store writes a zip archive with each public package's export data. Its comment is the module's path.
func store(folder, file string) error {
	files := token.NewFileSet()
	m, err := load(files, folder, "-trimpath")
	if err != nil {
		return err
	}
	var data bytes.Buffer
	archive := zip.NewWriter(&data)
	if err := archive.SetComment(m.Path); err != nil {
		return err
	}
	for _, p := range m.Packages {
		member, err := archive.Create(p.Path())
		if err != nil {
			return err
		}
		if err := gcexportdata.Write(member, files, p); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return os.WriteFile(file, data.Bytes(), 0o644)
}

func read(file string) (*module, error) {
	archive, err := zip.OpenReader(file)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	m := &module{Path: archive.Comment}
	files, imports := token.NewFileSet(), map[string]*types.Package{}
	for _, member := range archive.File {
		data, err := member.Open()
		if err != nil {
			return nil, err
		}
		p, err := gcexportdata.Read(data, files, imports, member.Name)
		if err != nil {
			return nil, err
		}
		m.Packages = append(m.Packages, p)
	}
	return m, nil
}
