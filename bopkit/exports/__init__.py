"""What one trainer or tool needs beside a BOP dataset."""
