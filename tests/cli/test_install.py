import subprocess

from conftest import BUILD, ROOT


def test_example_builds_against_the_installed_library(daemon, tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    find = f"-DCMAKE_PREFIX_PATH={prefix}"
    for arguments in (
        ["--install", BUILD, "--prefix", prefix],
        ["-S", ROOT / "client/example", "-B", build, "-G", "Ninja", find],
        ["--build", build],
    ):
        subprocess.run(["cmake", *arguments], check=True)

    def passes(address):
        return int(subprocess.check_output([build / "decode_loop", address]).split()[3])

    assert passes(daemon.address) < 25
    assert passes(f"unix:{tmp_path}/none") == 97
