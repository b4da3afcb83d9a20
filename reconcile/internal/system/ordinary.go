package system

import (
	"slices"
	"strings"
	"sync"
)

// ordinaryWords are those of which programs make their messages. That a comment in an
// override, or a passphrase, also has one of them does not make it a secret.
var ordinaryWords = sync.OnceValue(func() []string {
	return strings.Fields(`
		a able about above accept accepted access action active add added address after again all allow allowed
		already also an and another any anything apply are argument arguments as at attempt authentication available
		back bad be because been before begin being below between bind block both broken build busy but by cache call
		called can cannot cause certificate change changed changes character check checked checking checks close
		closed code column command commands complete completed config configuration configure configured conflict
		connect connected connection contain contains content continue copy could create created current daemon data
		database default define defined delete deleted denied dependencies dependency depends detail details device
		did different directive directories directory disable disabled disk do does done down download due duplicate
		during each else empty enable enabled encountered end enough entry error errors even every exist existing
		exists exit exited expected expired fail failed failing fails failure false fatal fetch field file files find
		finish finished first following for forbidden format found from full function get give given go got group had
		has have header health here host hosts how however if ignored in incorrect information input inside install
		installation installed installing instead internal into invalid is it its job just keep kept key keys killed
		known large last later left length like limit line lines link list listen load loaded local lock locked log
		login long made main make malformed many match may memory message missing mode module more most must name
		named names need needed needs network never new next no none not note nothing now number object of off old on
		once one only open opened operation option options or other out output over own package packages parameter
		parse parsing pass passed password path permission permitted please port possible post pre present previous
		problem process processing program provided put read reading ready reason received refused reject rejected
		release reload remote removal remove removed removing request requested require required requires reset
		resolve resource response restart result retry return returned root rule run running same script section see
		send server service services set setting settings should signal since size skip skipped so socket some
		something source space specified start started starting state status stay stays still stop stopped string
		subprocess success successful successfully such support supported syntax system table take target temporary
		test than that the their them then there these they this those through time timed timeout to token too tried
		true try trying two type unable unavailable undefined under undo undone unexpected unit unknown unless
		unreachable unrecognized unsupported until up update updated upgrade usage use used user users uses using
		valid validation value values variable verify version wait waiting want warning was were what when where which
		while why will with within without work working would write writing written wrong yet you your`)
})

// isOrdinary allows for the capital letter of a sentence, and for a word in capitals, as in "ERROR".
func isOrdinary(word string) bool {
	lower := strings.ToLower(word)
	if !slices.Contains(ordinaryWords(), lower) {
		return false
	}
	return word[1:] == lower[1:] || word == strings.ToUpper(word)
}
