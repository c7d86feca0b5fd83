"""Decoding a part of a baseline JPEG (ITU-T T.81), in integers that give exactly libjpeg's pixels."""
