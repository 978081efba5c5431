"""What node-exporter and NVIDIA's DCGM exporter print, for machines that a test describes."""

import time

CPU_MODES = "idle", "iowait", "irq", "nice", "softirq", "steal", "system", "user"


class NodeExporters:
    """The CPU counters of node-exporter, for machines as busy as `load` says."""

    def __init__(self, load):
        self.load = load
        self._seconds = {instance: dict.fromkeys(CPU_MODES, 1000.0) for instance in load}
        self._read_at = time.monotonic()

    def __call__(self):
        elapsed = time.monotonic() - self._read_at
        self._read_at += elapsed
        for instance, seconds in self._seconds.items():
            for mode, share in ("user", self.load[instance]), ("idle", 1 - self.load[instance]):
                seconds[mode] += share * elapsed
            for cpu in 0, 1:
                for mode, total in seconds.items():
                    yield f'node_cpu_seconds_total{{instance="{instance}",cpu="{cpu}",mode="{mode}"}} {total}'


def dcgm_exporters(temperatures):
    for host, gpus in temperatures.items():
        for gpu, degrees in enumerate(gpus):
            card = f'gpu="{gpu}",UUID="GPU-{host}-{gpu}",device="nvidia{gpu}",modelName="NVIDIA A30"'
            yield f'DCGM_FI_DEV_GPU_TEMP{{{card},Hostname="{host}",DCGM_FI_DRIVER_VERSION="550.144.03"}} {degrees}'
