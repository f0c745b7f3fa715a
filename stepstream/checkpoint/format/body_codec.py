"""The last step on a body's way into the database, and the first on its way out."""


class BodyCodec:
    """Turns a body into the bytes that are stored, and back. This one changes nothing.

    A body is a column that may hold users' values: that of a record or a snapshot, or any of an
    extension's that is marked `is_body`. A store has one codec, and every body passes through it.
    Digests are made of the plain bytes, and replication carries those, so two stores may have
    different codecs. A fork copies stored bytes as they are, so they may not depend on their row.
    """

    def encode(self, body: bytes) -> bytes:
        """Prepare a body for storing.

        Args:
            body: The plain bytes.

        Returns:
            The bytes to store.
        """
        return body

    def decode(self, stored: bytes) -> bytes:
        """Undo `encode`.

        Args:
            stored: The bytes that the database holds.

        Returns:
            The plain bytes.
        """
        return stored
