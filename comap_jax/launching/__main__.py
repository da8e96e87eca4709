"""Prints what a run's hosts need, as assignments for bash, or refuses the run with status 2.

    python -m comap_jax.launching HOSTS CHECKOUT ARGUMENTS...
    python -m comap_jax.launching installed EXTRAS...

ARGUMENTS are those of `comap_jax.main`. HOSTS is `image` (software alone), `tpu` (files are sent),
`gke` (they are not), `mounted` (the hosts have files of their own) or `here` (the hosts share this
machine's software and files). `installed` only checks for some extras.
"""

import contextlib
import ipaddress
import shlex
import sys
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

from comap_jax import main as command_line
from comap_jax.errors import UserError
from comap_jax.launching import files, software
from comap_jax.openai_client import checked_url
from comap_jax.plugins import naming_key
from comap_jax.runner.trust import ADDRESSES
from comap_jax.schema import Config
from comap_jax.workdir import Workdir


def assignments(hosts: str, checkout: Path, arguments: Sequence[str]) -> str:
    config, is_stored = _config(arguments, needs_bucket=hosts == "here")
    extras, tagger = software.extras(config), software.tagger(config)
    delivery = files.Delivery({}, {})
    if hosts == "here":
        _require_here(config, extras)
    elif hosts != "image":
        delivery = files.deliver(config, checkout, hosts == "tpu", hosts == "mounted")
        addresses = {key: config.values[key] for key in ADDRESSES if config.values[key]}
        for key in filter(lambda key: _is_loopback(config.values[key]), addresses):
            raise UserError(f"{key} names this machine, which the hosts will take for themselves.")
        if is_stored:  # New hosts have no record that the user has named these.
            keys = (naming_key(config.values, section) for section in ("env", "method"))
            own = {key: config.values[key] for key in keys if key}
            delivery.settings.update(addresses | own)
    packages = [package for extra, package in software.DEBIAN_PACKAGES.items() if extra in extras]
    values = {
        "extras": [*extras, *(["webshop-tagger"] if tagger else [])],
        "packages": packages,
        "taggers": [tagger] if tagger else [],
        "copies": [str(path) for pair in delivery.copies.items() for path in pair],
        "overrides": [f"--config.{key}={value}" for key, value in delivery.settings.items()],
    }
    return "\n".join(f"{name}=({shlex.join(words)})" for name, words in values.items())


def main(argv: Sequence[str]) -> int:
    hosts, *rest = argv
    try:
        if hosts == "installed":
            software.require_installed(rest)
        else:
            with contextlib.redirect_stdout(sys.stderr):  # A config file may print.
                text = assignments(hosts, Path(rest[0]).resolve(), rest[1:])
            print(text)
    except (UserError, OSError) as error:
        return command_line.explain(error)
    return 0


def _config(arguments: Sequence[str], needs_bucket: bool) -> tuple[Config, bool]:
    """Reads the config as the hosts will. Also returns whether it is the workdir's."""
    parser = command_line.parser()
    parser.register("type", Workdir, str)  # Opening a bucket needs the gcs extra.
    args, rest = parser.parse_known_args(arguments)
    is_stored = not args.config or args.mode == "eval"
    opens = args.workdir and (is_stored or needs_bucket)
    args.workdir = Workdir(args.workdir) if opens else None
    args.distributed = True
    command_line.uses_several_hosts(args)
    return command_line.subject_of(args, rest)[0], is_stored


def _require_here(config: Config, extras: list[str]) -> None:
    software.require_installed(extras)
    for key, path in files.named(config).items():
        files.require_present(config, key, path)
    if config.env.name == "webshop" and not any(
        Path(config.env.data_dir or "").glob("title_nouns.*")
    ):
        from comap_jax.envs.webshop.nouns import load_tagger

        load_tagger(software.tagger(config))


def _is_loopback(url: str) -> bool:
    host = urllib.parse.urlsplit(checked_url(url)).hostname or ""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
