"""Sealed packs in a bucket, many to an object.

An object is written before the rows that name it, is never changed, and is deleted only well after
the last of them has gone. Its pack keeps a row in `hropedb_pack`, with an empty blob.
"""
