"""What becomes of one program's alerts while another program, a user or a disk misbehaves."""
