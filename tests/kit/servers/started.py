"""What the test kit's servers share."""


class Server:
    """A context manager over `start` and `stop`, which also stops a server that half started."""

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
