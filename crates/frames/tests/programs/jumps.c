/* Functions that end in each kind of jump. */
int imported(int);
volatile int sink;

__attribute__((noinline)) static int local(int number) { return sink = number; }
static int callback(int number) { return sink + number; }

int to_local(int number) { return local(number + 1); }
int to_import(int number) { return imported(number); }
int to_pointer(int (*function)(int)) { return function(1); }
int calls(int number) { return imported(number) + 1; }
void *takes_address(void) { return callback; }

void switches(int number) {
    switch (number) {
    case 0: sink = 7; /* fall through */
    case 1: sink += 3; break;
    case 2: sink *= 5; break;
    case 3: sink ^= 9; /* fall through */
    case 4: sink -= number; break;
    case 5: sink <<= 2; break;
    }
}
