"""What a robot needs: `Segmenter`, its back ends, point clouds, and the writers of `msf predict`."""
