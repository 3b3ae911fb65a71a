"""Errors for the parts of spconv that are not here."""


def refuse(owner: object, **options: tuple[object, object]) -> None:
    """Each option is its given value and the only one that is supported."""
    for name, (given, supported) in options.items():
        if given != supported:
            caller = getattr(owner, "__name__", type(owner).__name__)
            raise ValueError(
                f"{caller}: skerry.spconv does not support {name}={given!r}, "
                f"only {name}={supported!r}"
            )
