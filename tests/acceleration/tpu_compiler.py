"""Compiles a folder of StableHLO for one chip of a TPU v5e, and prints each program's memory.

It runs on a CPU, in an environment with JAX and libtpu and without TensorFlow. libtpu asks a
cloud's metadata address as it loads, so this refuses to start where there is a network.
"""

import os
import sys
from pathlib import Path

OFF_THE_CLOUD = {
    "JAX_PLATFORMS": "cpu",
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
}


def has_a_network():
    """A new namespace has no address at all, not even on loopback."""
    ipv4, ipv6 = Path("/proc/net/fib_trie"), Path("/proc/net/if_inet6")
    return "LOCAL" in ipv4.read_text() or (ipv6.exists() and bool(ipv6.read_text()))


def tpu_chip():
    from jax.experimental import topologies

    return topologies.get_topology_desc("v5e:2x2", "tpu").devices[0]


def compile_all(folder, chip):
    """Returns the number of programs that the compiler refuses."""
    import jax
    from jax.extend import backend
    from jax.interpreters import mlir
    from jaxlib.xla_client import DeviceList

    failures, options = 0, backend.get_compile_options(num_replicas=1, num_partitions=1)
    print(f"{'MiB on a ' + chip.device_kind:<52}{'Arguments':>10}{'Temporary':>10}{'In all':>10}")
    for path in sorted(Path(folder).glob("*.mlir")):
        try:
            with mlir.make_ir_context():
                module = mlir.ir.Module.parse(path.read_text())
                program = chip.client.compile(module, DeviceList((chip,)), options)
        except (jax.errors.JaxRuntimeError, mlir.ir.MLIRError) as error:
            print(f"{path.stem:<52}FAILED: {error}", flush=True)
            failures += 1
            continue
        memory = program.get_compiled_memory_stats()
        sizes = [memory.argument_size_in_bytes, memory.temp_size_in_bytes]
        results = memory.output_size_in_bytes - memory.alias_size_in_bytes
        sizes.append(sum(sizes) + results + memory.generated_code_size_in_bytes)
        print(f"{path.stem:<52}{''.join(f'{size / 2**20:>10.2f}' for size in sizes)}", flush=True)
    return failures


if __name__ == "__main__":
    if has_a_network():
        sys.exit("error: libtpu would contact a cloud's address. Run this under `unshare -rn`.")
    os.environ.update(OFF_THE_CLOUD)
    sys.exit(compile_all(sys.argv[1], tpu_chip()) > 0)
