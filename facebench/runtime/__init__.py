"""What every stage needs from the machine: files, processes, devices and the terminal."""
