// A core module in C with no SDK and no libc. See ../README.md for what it does.
//
//   zig cc --target=wasm32-freestanding -Os -nostdlib -Wl,--no-entry -o plugin.wasm plugin.c

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "json.h"

#define EXPORT(name) __attribute__((export_name(name)))
#define HOST(name) __attribute__((import_module("kreflex:plugin/host@1.0.0"), import_name(name)))

enum level { DEBUG, INFO, WARN, ERROR };

// result<string, string> and result<bool, string>.
typedef struct {
    bool failed;
    union {
        bool verdict;
        Text text;
    };
} Result;

HOST("log") void host_log(enum level level, const char *message, size_t size);
HOST("query") void host_query(const char *request, size_t size, Result *response);

// Memory is an arena that the host's call to cabi_post_* empties.
extern char __heap_base;
static uintptr_t used;

static char *allocate(size_t size) {
    const uint64_t page = 65536;
    uintptr_t start = (uintptr_t)&__heap_base + used;
    size_t needed = (size_t)(((uint64_t)start + size + page - 1) / page);
    size_t pages = __builtin_wasm_memory_size(0);
    if (needed > pages && __builtin_wasm_memory_grow(0, needed - pages) == SIZE_MAX) {
        __builtin_trap();
    }
    used += size;
    return (char *)start;
}

// The host only ever asks for new strings, so nothing is resized or aligned.
EXPORT("cabi_realloc") void *cabi_realloc(void *old, size_t old_size, size_t align, size_t size) {
    (void)old, (void)old_size, (void)align;
    return allocate(size);
}

EXPORT("cabi_post_filter") void post_filter(Result *result) { (void)result, used = 0; }
EXPORT("cabi_post_trigger") void post_trigger(Result *result) { (void)result, used = 0; }

// The arena is contiguous, so successive allocations form one string.
static Text join(const Text *parts, size_t count) {
    Text whole = {allocate(0), 0};
    for (size_t i = 0; i < count; whole.size += parts[i++].size) {
        char *copy = allocate(parts[i].size);
        for (size_t j = 0; j < parts[i].size; j++) copy[j] = parts[i].at[j];
    }
    return whole;
}
#define JOIN(...) join((Text[]){__VA_ARGS__}, sizeof((Text[]){__VA_ARGS__}) / sizeof(Text))

static void say(enum level level, Text message) { host_log(level, message.at, message.size); }

static Text decimal(uint32_t number) {
    char *end = allocate(10) + 10, *start = end;
    do *--start = (char)('0' + number % 10);
    while (number /= 10);
    return (Text){start, (size_t)(end - start)};
}

static Result *finish(Result result) {
    static Result returned;
    returned = result;
    return &returned;
}

EXPORT("filter") Result *filter(const char *json, size_t size) {
    static uint32_t calls;
    if (++calls % 1000 == 0) say(INFO, JOIN(TEXT("filter call "), decimal(calls)));

    Text event = {json, size};
    Text label = member(member(event, TEXT("config")), TEXT("label"));
    if (label.size == 0 || label.at[0] != '"') {
        return finish((Result){.failed = true, .text = TEXT("config.label must be a string")});
    }
    Text labels = member(member(member(event, TEXT("object")), TEXT("metadata")), TEXT("labels"));
    return finish((Result){.verdict = member(labels, unquoted(label)).size > 0});
}

static Text set_state(Text name, Text suffix, Text value) {
    return JOIN(TEXT("{\"setState\":{\"key\":\""), name, suffix, TEXT("\",\"value\":"),
                value.size > 0 ? value : TEXT("null"), TEXT("}}"));
}

EXPORT("trigger") Result *trigger(const char *json, size_t size) {
    static uint32_t calls;
    if (++calls % 1000 == 0) say(INFO, JOIN(TEXT("trigger call "), decimal(calls)));

    // The name keeps its JSON escapes, so it is safe between quotes.
    Text object = member((Text){json, size}, TEXT("object"));
    Text name = unquoted(member(member(object, TEXT("metadata")), TEXT("name")));

    Result saved;
    Text request = JOIN(TEXT("{\"state\":{\"key\":\""), name, TEXT("\"}}"));
    host_query(request.at, request.size, &saved);
    if (saved.failed) return finish(saved);

    Text actions = set_state(name, TEXT(""), member(object, TEXT("spec")));
    if (equal(saved.text, TEXT("null"))) {
        say(INFO, JOIN(TEXT("saving "), name));
    } else {
        actions = JOIN(actions, TEXT(","), set_state(name, TEXT("/previous"), saved.text));
    }
    return finish((Result){.text = JOIN(TEXT("{\"actions\":["), actions, TEXT("]}"))});
}
