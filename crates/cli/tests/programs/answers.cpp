// Each argument names a program whose report was once hard to read.
#include <pthread.h>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#define OWN extern "C" __attribute__((noipa))
#define FIELD(index) fields[index] = malloc(1 << 20)
void *volatile fields[12];
volatile int sink;
std::map<int, int> original, duplicate;

OWN void build_fields() {
    FIELD(0);
    FIELD(1);
    FIELD(2);
    FIELD(3);
    FIELD(4);
    FIELD(5);
    FIELD(6);
    FIELD(7);
    FIELD(8);
    FIELD(9);
    FIELD(10);
    FIELD(11);
}

OWN void copy() { duplicate = original, sink++; }
OWN void often() { copy(), duplicate.clear(), copy(), duplicate.clear(), copy(), sink++; }
OWN void once() { duplicate.clear(), copy(), sink++; }

OWN void grow() {
    void *buffer = nullptr;
    for (size_t size = 16; size <= 1600000; size += 16) buffer = realloc(buffer, size);
    free(buffer);
}

// Every thread runs this, and the main thread frees what it returns.
OWN void *work(void *name) {
    pthread_setname_np(pthread_self(), static_cast<char *>(name));
    return malloc(strlen(static_cast<char *>(name)) << 20);
}

OWN void start_up() { free(fields[0] = malloc(500000)); }
OWN void heavy() { free(fields[0] = malloc(20000000)); }

int main(int count, char **words) {
    auto is = [&](const char *mode) { return !strcmp(words[1], mode); };
    if (is("fields")) build_fields();
    if (is("copy") || is("paths")) {
        for (int key = 0; key < 50000; key++) original[key] = key;
        is("copy") ? copy() : (often(), once());
    }
    if (is("grow")) grow();
    if (is("threads")) {
        void *blocks[2];
        for (int index : {0, 1}) {
            pthread_t thread;
            pthread_create(&thread, nullptr, work, const_cast<char *>(index ? "solver" : "io"));
            pthread_join(thread, &blocks[index]);
        }
        free(blocks[1]);
    }
    if (is("light") || is("heavy")) start_up();
    if (is("heavy")) heavy();
    if (is("overlap")) fields[1] = malloc(500000), heavy(), free(fields[1]);
}
