// A command that `wordexp` runs is seen while the environment is whole. Quoted text runs none.
// build:
// exit: 0
#include <stdio.h>
#include <stdlib.h>
#include <wordexp.h>

int main(void) {
    wordexp_t words;
    if (wordexp("$(echo seen)", &words, 0)) return 1;
    clearenv();
    if (wordexp("'$(echo quoted)' $((1 + 2))", &words, WRDE_APPEND)) return 1;
    for (size_t index = 0; index < words.we_wordc; index++) puts(words.we_wordv[index]);
}
