from tfrecipes.base.errors import Error


def require_posix() -> None:
    """Workers need process groups, and outputs need file locks."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise Error("Windows is not supported", "run tfrecipes under WSL") from None
