//! A core module in Zig 0.15 with no SDK. See ../README.md for what it does.
//!
//!   zig build-exe plugin.zig -target wasm32-freestanding -O ReleaseSmall -fno-entry -rdynamic

const std = @import("std");
const Value = std.json.Value;

const Level = enum(u32) { debug, info, warn, @"error" };

/// result<string, string> and result<bool, string>.
const Result = extern struct {
    failed: bool,
    value: extern union { verdict: bool, text: extern struct { at: [*]const u8, size: usize } },

    fn of(failed: bool, text: []const u8) Result {
        return .{ .failed = failed, .value = .{ .text = .{ .at = text.ptr, .size = text.len } } };
    }
};

const host = struct {
    extern "kreflex:plugin/host@1.0.0" fn log(level: Level, at: [*]const u8, size: usize) void;
    extern "kreflex:plugin/host@1.0.0" fn query(at: [*]const u8, size: usize, response: *Result) void;
};

// Memory is an arena that the host's call to cabi_post_* empties.
var arena = std.heap.ArenaAllocator.init(std.heap.wasm_allocator);
const allocator = arena.allocator();
var returned: Result = undefined;

/// The host only ever asks for new strings, so nothing is resized or aligned.
export fn cabi_realloc(_: usize, _: usize, _: usize, size: usize) [*]u8 {
    return (allocator.alloc(u8, @max(size, 1)) catch @trap()).ptr;
}

export fn cabi_post_filter(_: *Result) void {
    _ = arena.reset(.retain_capacity);
}

export fn cabi_post_trigger(_: *Result) void {
    _ = arena.reset(.retain_capacity);
}

export fn filter(event: [*]const u8, size: usize) *Result {
    returned = hasLabel(event[0..size]) catch |err| .of(true, @errorName(err));
    return &returned;
}

export fn trigger(event: [*]const u8, size: usize) *Result {
    returned = saveSpec(event[0..size]) catch |err| .of(true, @errorName(err));
    return &returned;
}

var filter_calls: u32 = 0;
var trigger_calls: u32 = 0;

fn hasLabel(json: []const u8) !Result {
    filter_calls += 1;
    if (filter_calls % 1000 == 0) try log(.info, "filter call {d}", .{filter_calls});

    const event = try parse(json);
    const label = find(event, &.{ "config", "label" });
    if (label != .string) return .of(true, "config.label must be a string");
    const value = find(event, &.{ "object", "metadata", "labels", label.string });
    return .{ .failed = false, .value = .{ .verdict = value != .null } };
}

const Action = struct { setState: struct { key: []const u8, value: Value } };

fn saveSpec(json: []const u8) !Result {
    trigger_calls += 1;
    if (trigger_calls % 1000 == 0) try log(.info, "trigger call {d}", .{trigger_calls});

    const object = find(try parse(json), &.{"object"});
    const name = find(object, &.{ "metadata", "name" });
    if (name != .string) return .of(true, "the object has no name");

    var response: Result = undefined;
    const request = try stringify(.{ .state = .{ .key = name.string } });
    host.query(request.ptr, request.len, &response);
    if (response.failed) return response;
    const saved = try parse(response.value.text.at[0..response.value.text.size]);
    if (saved == .null) try log(.info, "saving {s}", .{name.string});

    const previous = try std.mem.concat(allocator, u8, &.{ name.string, "/previous" });
    const actions = [_]Action{
        .{ .setState = .{ .key = name.string, .value = find(object, &.{"spec"}) } },
        .{ .setState = .{ .key = previous, .value = saved } },
    };
    const count: usize = if (saved == .null) 1 else 2;
    return .of(false, try stringify(.{ .actions = actions[0..count] }));
}

fn log(level: Level, comptime format: []const u8, args: anytype) !void {
    const message = try std.fmt.allocPrint(allocator, format, args);
    host.log(level, message.ptr, message.len);
}

/// Numbers stay text, so that none is rounded.
fn parse(json: []const u8) !Value {
    return std.json.parseFromSliceLeaky(Value, allocator, json, .{ .parse_numbers = false });
}

fn stringify(value: anytype) ![]const u8 {
    return std.json.Stringify.valueAlloc(allocator, value, .{});
}

fn find(root: Value, path: []const []const u8) Value {
    var value = root;
    for (path) |key| {
        if (value != .object) return .null;
        value = value.object.get(key) orelse return .null;
    }
    return value;
}
