#!/usr/bin/env bash
# Runs the checks that are too heavy for CI, or only the named ones:
#   scripts/heavy-checks.sh [saved-model] [conformance] [pytorch] [fashion-mnist] [uplink] [mnist] [lora] [private] [direction]
#
# saved-model installs tensorflow-cpu under ${XDG_CACHE_HOME:-~/.cache}/streamer/heavy,
# and needs 8 GB of memory for its largest model.
#
# pytorch tests the Python client with PyTorch, and fashion-mnist, mnist and lora run
# those examples. They install PyTorch beside that folder, unless TORCH_PYTHON
# names a Python that has it, transformers, peft, pytest and the client's dependencies.
# pytorch downloads distilgpt2 from the Hugging Face Hub, and lora SmolLM2-135M-Instruct.
# fashion-mnist needs Debian's dataset-fashion-mnist, and starts Apache Kafka
# unless STREAMER_TEST_BROKERS is set. STREAMER_BIN names a built binary.
#
# uplink compares dense, sparse and 4-bit updates on the example of fashion-mnist.
#
# private runs that example, which needs dataset-fashion-mnist too.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

check_saved_model() {
  local venv=${XDG_CACHE_HOME:-$HOME/.cache}/streamer/heavy wanted=interop/heavy/requirements.txt
  if ! cmp -s "$wanted" "$venv/installed.txt"; then
    "${PYTHON:-python3}" -m venv --clear "$venv"
    "$venv/bin/pip" install -q --disable-pip-version-check --no-compile -r "$wanted"
    cp "$wanted" "$venv/installed.txt"
  fi
  "$venv/bin/pytest" -q interop/heavy/check_saved_model.py
}

# Runs Python with PyTorch and the client in this tree.
with_client() {
  if [[ -z ${TORCH_PYTHON:-} ]]; then
    local venv=${XDG_CACHE_HOME:-$HOME/.cache}/streamer/heavy-pytorch
    [[ -x $venv/bin/pip ]] || "${PYTHON:-python3}" -m venv "$venv"
    "$venv/bin/pip" install -q --disable-pip-version-check --no-compile "./clients/python[kafka,secure]" pytest torch transformers peft
    TORCH_PYTHON=$venv/bin/python
  fi
  PYTHONPATH=$PWD/clients/python/src "$TORCH_PYTHON" "$@"
}

need_binary() {
  [[ -z ${STREAMER_BIN:-} ]] || return 0
  go build ./cmd/streamer
  export STREAMER_BIN=$PWD/streamer
}

check_pytorch() {
  need_binary
  with_client -m pytest -q clients/python/tests/pytorch
}

check_fashion_mnist() {
  need_binary
  with_client examples/pytorch/federate.py --streamer "$STREAMER_BIN" \
    ${STREAMER_TEST_BROKERS:+--brokers "$STREAMER_TEST_BROKERS"}
}

check_uplink() {
  need_binary
  with_client examples/pytorch/uplink.py --streamer "$STREAMER_BIN"
}

check_mnist() {
  need_binary
  with_client examples/mnist/fedavg.py iid --streamer "$STREAMER_BIN"
  with_client examples/mnist/fedavg.py shards --streamer "$STREAMER_BIN"
}

check_lora() {
  need_binary
  with_client examples/lora/fine_tune.py --streamer "$STREAMER_BIN"
}

[[ $# -gt 0 ]] || set -- saved-model conformance pytorch fashion-mnist uplink mnist lora private direction
for check; do
  case $check in
  saved-model) check_saved_model ;;
  conformance) interop/conformance/run ;;
  pytorch) check_pytorch ;;
  fashion-mnist) check_fashion_mnist ;;
  uplink) check_uplink ;;
  mnist) check_mnist ;;
  lora) check_lora ;;
  private) go run ./examples/private ;;
  direction) go run ./bench/direction ;;
  *)
    echo "unknown check $check; the checks are saved-model, conformance, pytorch, fashion-mnist, uplink, mnist, lora, private and direction" >&2
    exit 2
    ;;
  esac
done
