"""The `skerry` command, which is also `python -m skerry`."""

import argparse
import sys
from typing import NoReturn

import skerry as sk
from skerry import _convert_command, _exec_command, _run_command
from skerry.scans._errors import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))  # It may quote file names that the shell has filled in.


def report() -> list[str]:
    lines = [f"skerry {sk.__version__}", "devices:"]
    for device in sk.devices():
        gibibytes = int(device.description["memory_bytes"]) / 2**30
        lines.append(f"  {device}: {device.description['name']}, {gibibytes:.1f} GiB")
    lines += [
        f"  {platform.name}: none, because {platform.unavailable_reason}"
        for platform in sk.platforms()
        if platform.device_count == 0
    ]
    lines.append(f"SIMD target: {sk.get_simd_target()} (of {', '.join(sk.simd_targets())})")
    lines.append(f"threads: {sk.get_num_threads()}")
    return lines


def _inspect(path: str, shows_passes: bool) -> None:
    network = sk.Network.load(path)
    for name, table in network.passes() if shows_passes else []:
        print(f"== {name}\n{table}\n")
    print(network)
    if network.quantization:
        print(f"\n{network.quantization}")


def main() -> int:
    if sys.argv[1:2] == ["exec"]:  # What follows is the program's, so argparse must not see it.
        _exec_command.run(sys.argv[2:])
    parser = _Parser(
        "skerry", description="Without a command: the version, devices, SIMD target and threads."
    )
    commands = parser.add_subparsers(dest="command")
    for name, purpose in (
        ("run", "label the points of scans"),
        ("inspect", "print a model's graph"),
    ):
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        command.add_argument("model", metavar="MODEL", help="a Network's .safetensors file")
    _run_command.add_arguments(commands.choices["run"])
    commands.choices["inspect"].add_argument(
        "--passes", action="store_true", help="print the graph after each pass too"
    )
    purpose = "make one file of a detector's config and checkpoint"
    _convert_command.add_arguments(
        commands.add_parser("convert", help=purpose, description=f"{purpose.capitalize()}.")
    )
    commands.add_parser("exec", help=_exec_command.PURPOSE)
    options = parser.parse_args()
    try:
        if options.command == "run":
            return _run_command.run(options)
        if options.command == "convert":
            return _convert_command.run(options)
        if options.command == "inspect":
            _inspect(options.model, options.passes)
        else:
            print("\n".join(report()))
    except (ValueError, OSError, MemoryError) as error:
        sys.exit(f"skerry: {printable(error)}")
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
