"""Image files, as far as they can be read without decoding their pixels."""
