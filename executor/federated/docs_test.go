package federated_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const moduleRoot = "../.."

var (
	goName = regexp.MustCompile("`([a-z/]+\\.[A-Z][\\w.]*)`")

	tffProgram = strings.Fields(`
		CSVFileReleaseManager CSVKeyFieldnameNotFoundError CSVSaveMode ClientIdDataSource ClientIdDataSourceIterator
		ComputationArg DatasetDataSource DatasetDataSourceIterator DelayedReleaseManager FederatedContext FederatedDataSource
		FederatedDataSourceIterator FileProgramStateManager FilteringReleaseManager GroupingReleaseManager Key
		LoggingReleaseManager MaterializableStructure MaterializableTypeSignature MaterializableValue
		MaterializableValueReference MaterializedStructure MaterializedValue MemoryReleaseManager NativeFederatedContext
		NativeValueReference NotFilterableError PeriodicReleaseManager ProgramStateExistsError ProgramStateManager
		ProgramStateNotFoundError ProgramStateStructure ProgramStateValue ReleasableStructure ReleasableValue ReleaseManager
		ReleasedValueNotFoundError SavedModelFileReleaseManager TensorBoardReleaseManager check_in_federated_context
		contains_only_server_placed_data materialize_value`)
)

func readPage(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join(moduleRoot, "docs", name))
	require.NoError(t, err)
	return string(text)
}

func TestEveryTFFNameHasARowWithAGoName(t *testing.T) {
	page := readPage(t, "tff.md")
	others := strings.Fields("ExecutorFactory tff.backends.native tff.backends.mapreduce tff.backends.test tff.backends.xla tf.VariableSynchronization")
	for _, name := range slices.Concat(tffProgram, others) {
		row := regexp.MustCompile("(?m)^\\| `" + regexp.QuoteMeta(name) + "` \\| " + goName.String())
		assert.Len(t, row.FindAllString(page, -1), 1, name)
	}
}

func TestEveryGoNameInTheDocsResolves(t *testing.T) {
	declared, samples := publicNames(t), map[string]string{}
	for _, page := range []string{"tff.md", "programs.md"} {
		names := goName.FindAllStringSubmatch(readPage(t, page), -1)
		require.NotEmpty(t, names)
		for _, name := range names {
			if owner, _, _ := strings.Cut(name[1], "."); owner != "tf" && owner != "errors" {
				assert.True(t, declared[path.Base(name[1])], "%s names %s", page, name[1])
				samples[owner] = name[1]
			}
		}
	}
	// Only go doc can tell whether a folder of the standard library hides a package.
	for _, name := range samples {
		command := exec.CommandContext(t.Context(), "go", "doc", name)
		command.Dir = moduleRoot
		output, err := command.CombinedOutput()
		assert.NoError(t, err, "go doc %s: %s", name, output)
		assert.Contains(t, string(output), "fedstreamer/streamer", name)
	}
}

// publicNames has package.Name and package.Type.Member, as go doc takes them.
func publicNames(t *testing.T) map[string]bool {
	declared := map[string]bool{}
	visit := func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "internal" || entry.Name() == "testdata":
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err == nil {
			declare(file, func(parts ...string) { declared[file.Name.Name+"."+strings.Join(parts, ".")] = true })
		}
		return err
	}
	for _, folder := range []string{"client", "executor", "pipeline", "program", "schemas", "sinks", "sources"} {
		require.NoError(t, filepath.WalkDir(filepath.Join(moduleRoot, folder), visit))
	}
	return declared
}

func declare(file *ast.File, add func(name ...string)) {
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if node.Recv == nil {
				add(node.Name.Name)
			} else {
				add(strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*"), node.Name.Name)
			}
		case *ast.ValueSpec:
			for _, name := range node.Names {
				add(name.Name)
			}
		case *ast.TypeSpec:
			add(node.Name.Name)
			for _, member := range membersOf(node.Type) {
				for _, name := range member.Names {
					add(node.Name.Name, name.Name)
				}
			}
		default:
			return true
		}
		return false
	})
}

func membersOf(t ast.Expr) []*ast.Field {
	switch t := t.(type) {
	case *ast.StructType:
		return t.Fields.List
	case *ast.InterfaceType:
		return t.Methods.List
	default:
		return nil
	}
}
