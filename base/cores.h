// How many cores this process can really use.
#pragma once

namespace draftd {

// How many threads this process can keep busy: its cores, or its container's quota if that is less.
// Threads that poll past a quota get the whole container paused for tens of milliseconds.
int UsableCores();

}  // namespace draftd
