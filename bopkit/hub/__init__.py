"""What Hugging Face needs beside the shards."""
