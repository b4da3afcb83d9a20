package yamlfile

// foreign is what to say of a name that Ansible has and holdfast spells otherwise.
type foreign struct {
	// beside is a name that is known wherever the advice holds.
	beside, advice string
}

// fromAnsible comes before the search for a near name, which would take state for gate and dest for test.
var fromAnsible = map[string]foreign{
	"dest":          {"out", "the path on the host is called out"},
	"path":          {"out", "the path on the host is called out"},
	"src":           {"kind", srcAdvice},
	"url":           {"kind", "a download is a sync_verified surface, with the URL as its source"},
	"checksum":      {"kind", "list the checksum in a file, and name that as checksum_source"},
	"content":       {"kind", "put the text in a file of the release, and name that as template"},
	"state":         {"kind", stateAdvice},
	"enabled":       {"kind", "to enable a service and start it, write enable_unit: NAME"},
	"name":          {"id", nameAdvice},
	"backup":        {"kind", "leave it out: holdfast always saves the bytes that it replaces"},
	"force":         {"kind", "for a file that is written only if it is missing, use the kind persist_rendered"},
	"become":        {"kind", "leave it out: holdfast runs as root; to give a file away, use owner and group"},
	"no_log":        {"kind", "write secret_surface: true"},
	"ignore_errors": {"kind", "write fail_soft: true"},
	"loop":          {"for_each", "put the list under vars, and name it in for_each"},
	"with_items":    {"for_each", "put the list under vars, and name it in for_each"},
	"with_dict":     {"for_each", "put the mapping under vars, and name it in for_each"},
	"tasks":         {"surfaces", "what a host must have is listed under surfaces"},
	"handlers":      {"surfaces", "what a change sets off is listed under actions"},
	"hosts":         {"surfaces", hostsAdvice},

	// Modules, where a kind belongs.
	"template": {"render_from_state", "a file made from a template is the kind render_from_state"},
	"copy":     {"sync_verified", "a file that is copied as it stands is the kind sync_verified"},
	"get_url":  {"sync_verified", "a download is the kind sync_verified"},
	"sysctl":   {"network_apply", "kernel settings are the kind network_apply, with applier: sysctl"},
	"service":  {"render_from_state", serviceAdvice},
	"systemd":  {"render_from_state", serviceAdvice},
	"file":     {"directory", "use the kind directory, link or absent, or render_from_state for a file with content"},
	"apt":      {"package", "use the kind package"},

	"blockinfile": {"block", "use the kind block"},
	"lineinfile":  {"block", "use the kind block, which owns its lines between two markers"},
}

const (
	nameAdvice = "a surface or a check is named by its id; a package surface lists its names under packages"
	srcAdvice  = "the release's file is called template, or source in a sync_verified surface; " +
		"a link's is called target"
	stateAdvice = "a surface has no state, since its kind says what must be there; " +
		"for a service, use enable_unit or restart_unit"
	hostsAdvice = "a manifest describes the host that it is on; " +
		"choose among hosts with when, or with a feed's channels"
	serviceAdvice = "a service is no kind: give its file's surface enable_unit, restart_unit or reload_unit"
)
