"""What stepstream needs of asyncio, trio, OS threads and `fork`, with no word of graphs."""
