"""The tables of a store and the queries on them, which every database shares."""
