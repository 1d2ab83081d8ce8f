package main

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
)

func packTarGz(to io.Writer, files fs.FS) error {
	squeezed := gzip.NewWriter(to)
	archive := tar.NewWriter(squeezed)
	return errors.Join(archive.AddFS(files), archive.Close(), squeezed.Close())
}

func packZip(to io.Writer, files fs.FS) error {
	archive := zip.NewWriter(to)
	return errors.Join(archive.AddFS(files), archive.Close())
}
