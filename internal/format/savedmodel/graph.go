package savedmodel

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/fedstreamer/streamer/internal/format/tfproto"
)

type message = tfproto.Message

// Field numbers of the messages in tensorflow/core/protobuf and framework.
const (
	modelSchemaVersion = 1
	modelMetaGraph     = 2

	metaInfo       = 1
	metaGraph      = 2
	metaSaver      = 3
	metaCollection = 4
	metaSignature  = 5
	infoTags       = 4

	graphNode     = 1
	graphVersions = 4

	nodeName  = 1
	nodeOp    = 2
	nodeInput = 3
	nodeAttr  = 5

	attrList   = 1
	attrText   = 2
	attrType   = 6
	attrShape  = 7
	attrTensor = 8

	tensorType    = 1
	tensorShape   = 2
	tensorStrings = 8

	saverFileName = 1
	saverSave     = 2
	saverRestore  = 3
	saverVersion  = 7

	collectionBytes = 2
	bytesListValue  = 1

	variableName        = 1
	variableInitializer = 2
	variableSnapshot    = 3
	variableIsResource  = 5

	signatureOutput = 2
	signatureMethod = 3

	outputName  = 1
	outputType  = 2
	outputShape = 3
)

// graphVersion is that of TensorFlow 2.0, whose operations are all that is used.
const graphVersion = 119

type attr struct {
	name  string
	value message
}

func typeAttr(name string, dtype int64) attr { return attr{name, message{}.Int(attrType, dtype)} }

// graph is a GraphDef. Its methods add a node and return its name.
type graph struct{ message }

func (g *graph) add(name, op string, inputs []string, attrs ...attr) string {
	node := message{}.Text(nodeName, name).Text(nodeOp, op).Text(nodeInput, inputs...)
	for _, a := range attrs {
		node = node.Entry(nodeAttr, a.name, a.value)
	}
	g.message = g.Bytes(graphNode, node)
	return name
}

func (g *graph) addStrings(name string, shape []int, values ...string) string {
	tensor := message{}.Int(tensorType, typeString).Bytes(tensorShape, encodeShape(shape)).Text(tensorStrings, values...)
	return g.add(name, "Const", nil, typeAttr("dtype", typeString), attr{"value", message{}.Bytes(attrTensor, tensor)})
}

var notInNodeNames = regexp.MustCompile(`[^A-Za-z0-9_.]+`)

// encodeSavedModel makes a graph of one resource variable for each output, and
// the saver through which loaders fill them from the bundle. Constants would
// be simpler, but a protobuf message holds at most 2 GB.
func encodeSavedModel(variables []variable) []byte {
	g := graph{message{}.Bytes(graphVersions, message{}.Int(versionProducer, graphVersion))}
	const restore = "save/restore"
	var outputs, collection, types message
	var names, reads, assignments []string
	for i, v := range variables {
		// The number keeps apart names that differ only where nodes' names cannot.
		node := fmt.Sprintf("v%d_%s", i, notInNodeNames.ReplaceAllString(v.name, "_"))
		dtype, shape := typeAttr("dtype", v.dtype), encodeShape(v.shape)
		handle := g.add(node, "VarHandleOp", nil, dtype, attr{"shape", message{}.Bytes(attrShape, shape)}, attr{"shared_name", message{}.Text(attrText, node)})
		read := g.add(node+"/read", "ReadVariableOp", []string{handle}, dtype)
		assign := g.add(node+"/assign", "AssignVariableOp", []string{handle, fmt.Sprint(restore, ":", i)}, dtype)

		outputs = outputs.Entry(signatureOutput, v.name, message{}.Text(outputName, read+":0").Int(outputType, v.dtype).Bytes(outputShape, shape))
		collection = collection.Bytes(bytesListValue, message{}.Text(variableName, handle+":0").
			Text(variableInitializer, assign).Text(variableSnapshot, read+":0").Int(variableIsResource, 1))
		types = types.Int(attrType, v.dtype)
		names, reads, assignments = append(names, v.name), append(reads, read), append(assignments, "^"+assign)
	}
	meta := message{}.Bytes(metaInfo, message{}.Text(infoTags, "serve")).
		Entry(metaSignature, "serving_default", outputs.Text(signatureMethod, "tensorflow/serving/predict"))
	if count := len(variables); count > 0 {
		file := g.addStrings("save/file", nil, "model")
		place := []string{file, g.addStrings("save/names", []int{count}, names...), g.addStrings("save/slices", []int{count}, make([]string, count)...)}
		dtypes := attr{"dtypes", message{}.Bytes(attrList, types)}
		g.add(restore, "RestoreV2", place, dtypes)
		save := g.add("save/save", "SaveV2", slices.Concat(place, reads), dtypes)
		saved := g.add("save/saved", "Identity", []string{file, "^" + save}, typeAttr("T", typeString))
		restored := g.add("save/restored", "NoOp", assignments)
		saver := message{}.Text(saverFileName, file+":0").Text(saverSave, saved+":0").Text(saverRestore, restored).Int(saverVersion, 2)
		meta = meta.Bytes(metaSaver, saver).Entry(metaCollection, "variables", message{}.Bytes(collectionBytes, collection))
	}
	return message{}.Int(modelSchemaVersion, 1).Bytes(modelMetaGraph, meta.Bytes(metaGraph, g.message))
}
