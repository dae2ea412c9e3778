// The shell that `wordexp` starts has the program's environment, which no longer carries the recorder.
// build:
// exit: 0
// misses: lost_process
#include <stdio.h>
#include <stdlib.h>
#include <wordexp.h>

int main(void) {
    wordexp_t words;
    clearenv();
    if (wordexp("$(echo unseen)", &words, 0)) return 1;
    puts(words.we_wordv[0]);
}
