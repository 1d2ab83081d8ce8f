package house

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

// These keep a newcomer's audit under 50 RPC calls. Each sample is half the newest and half chosen at
// random, so a house cannot know which old deposits an auditor will look at.
const (
	// Sample is how many finished deposits have their nonces read, 250 in a call.
	Sample = 1500
	// tracedSample is how many deposits have their transfers read, four calls each.
	tracedSample = 8
	// mostNews is how many more are read, of those that moved since the last audit.
	mostNews = 32
)

// toRead returns the files whose nonces are to be read: all that are open, and a sample of the finished.
func toRead(files []*file, block uint64, full bool) []*file {
	var open, finished []*file
	for _, f := range files {
		switch {
		case f.closed():
		case f.calledFinished(block) && !full:
			finished = append(finished, f)
		default:
			open = append(open, f)
		}
	}
	return append(open, sample(finished, Sample)...)
}

// toTrace returns the files whose transfers are to be read. audited is the block of the last audit, or zero.
func toTrace(files []*file, audited uint64, full bool) []*file {
	var unexplained, news, old []*file
	for _, f := range files {
		switch {
		case !f.untraced():
		case full || f.unexplained():
			unexplained = append(unexplained, f)
		case audited > 0 && f.moved() > audited:
			news = append(news, f)
		default:
			old = append(old, f)
		}
	}
	if full {
		return unexplained
	}
	return slices.Concat(sample(unexplained, tracedSample), sample(news, mostNews), sample(old, tracedSample))
}

// moved is the last block in which the house says that the deposit did.
func (f *file) moved() uint64 { return max(f.Since, f.Arrival.Block, f.Exit.Block) }

// sample reorders files.
func sample(files []*file, size int) []*file {
	if len(files) <= size {
		return files
	}
	slices.SortFunc(files, func(a, b *file) int { return cmp.Compare(b.moved(), a.moved()) })
	for i := size / 2; i < size; i++ {
		j := i + rand.IntN(len(files)-i)
		files[i], files[j] = files[j], files[i]
	}
	return files[:size]
}
