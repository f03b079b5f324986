// Builds a table with Arrow JS, and writes it as a "stream" or a "file".
// Standard input has {"columns": [{"name", "type", "values"}], "batchRows", "format", "path"}.
import { readFileSync, writeFileSync } from "node:fs";
import * as arrow from "apache-arrow";

const listOf = (type) => new arrow.List(new arrow.Field("item", type, true));
const types = {
  bool: () => new arrow.Bool(),
  int32: () => new arrow.Int32(),
  int64: () => new arrow.Int64(),
  float32: () => new arrow.Float32(),
  float64: () => new arrow.Float64(),
  text: () => new arrow.Utf8(),
  category: () => new arrow.Dictionary(new arrow.Utf8(), new arrow.Int32()),
  milliseconds: () => new arrow.TimestampMillisecond("UTC"),
  floats: () => listOf(new arrow.Float32()),
  texts: () => listOf(new arrow.Utf8()),
};

const request = JSON.parse(readFileSync(0, "utf8"));
const vectors = request.columns.map(({ name, type, values }) => {
  const typed = type === "int64" ? values.map((value) => (value === null ? null : BigInt(value))) : values;
  return [name, arrow.vectorFromArray(typed, types[type]())];
});
const whole = new arrow.Table(Object.fromEntries(vectors));
const batches = [];
for (let first = 0; first < whole.numRows; first += request.batchRows) {
  batches.push(...whole.slice(first, first + request.batchRows).batches);
}
writeFileSync(request.path, arrow.tableToIPC(new arrow.Table(batches), request.format));
