package call

import (
	"mime"
	"slices"
)

// harmless are the extensions under which a seller's file is not taken for a program.
var harmless = []string{".csv", ".gif", ".jpg", ".json", ".md", ".mp3", ".mp4", ".pdf", ".png", ".txt", ".wav", ".webp", ".xml", ".zip"}

// Extension is what to save the file under: that of its type if that is harmless, and else ".bin".
func (f File) Extension() string {
	extensions, _ := mime.ExtensionsByType(f.Type) // An unknown type has none.
	for _, extension := range extensions {
		if slices.Contains(harmless, extension) {
			return extension
		}
	}
	return ".bin"
}
