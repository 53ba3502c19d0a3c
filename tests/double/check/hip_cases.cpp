// Devices, copies and IPC. By default, ordinal 0 is card 15.
#include <sys/socket.h>
#include <unistd.h>

#include "check/harness.hpp"

namespace hip_cases {

int copy(const Buffer& to, const Buffer& from, const Device& device) {
    return hipMemcpyAsync(to.data, from.data, from.bytes, kOnDevices, device.stream);
}

// One process exports {1, 2}. Each side's `pause` lasts until the other side calls its own.
using Pause = std::function<void()>;
void across_processes(void (*exporter)(int* memory, Pause), void (*importer)(IpcHandle, Pause)) {
    int sockets[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    in_processes(2, [&](int side) {
        const Device device(side);
        const Pause pause = [&] {
            char token = 0;
            CHECK(write(sockets[side], &token, 1) == 1 && read(sockets[side], &token, 1) == 1);
        };
        IpcHandle handle;
        if (side == 1) {
            CHECK(read(sockets[side], &handle, sizeof handle) == sizeof handle);
            return importer(handle, pause);
        }
        int* memory;
        OK(hipMalloc(&memory, 8) || hipMemcpy(memory, Ints{1, 2}.data(), 8, kToDevice) ||
           hipIpcGetMemHandle(&handle, memory));
        CHECK(write(sockets[side], &handle, sizeof handle) == sizeof handle);
        exporter(memory, pause);
    });
}

const Cases behaviour{
    {"ordinals follow ORDER and the visible devices", nullptr,
     [] {
         configure("ORDER", "2,0,1");
         setenv("HIP_VISIBLE_DEVICES", "2,0", 1);
         int count;
         char id[13];
         OK(hipGetDeviceCount(&count) || hipDeviceGetPCIBusId(id, sizeof id, 0));
         CHECK(count == 2 && std::string(id) == "0000:17:00.0");
     }},
    {"a result is stale until the stream is waited for", nullptr,
     [] {
         const Device device(0);
         const Buffer from({1, 2}), to({0, 0});
         OK(copy(to, from, device));
         CHECK(to.read() == Ints({0, 0}) && hipStreamQuery(device.stream) == kNotReady);
         OK(hipStreamSynchronize(device.stream));
         CHECK(to.read() == from.read());
     }},
    {"a slow direction shows in the modelled time", nullptr,
     [] {
         configure("SLOW_LINK", "15>*=4");
         OK(hipSetDevice(1));
         const Buffer far(Ints(25'000));
         const Device device(0);
         const Buffer near(Ints(25'000));
         OK(hipDeviceEnablePeerAccess(1, 0));
         CHECK(close_to(device.time([&] { OK(copy(near, far, device)); }), 2 + 2));
         CHECK(close_to(device.time([&] { OK(copy(far, near, device)); }), 2 + 8));
     }},
    {"the trace has the free memory and the copies to the host", nullptr,
     [] {
         const Trace trace;
         configure("MEMORY", "100");
         const Device device(0);
         Buffer({1, 2}).read();
         CHECK(trace.lines("") == "free card=15 bytes=92\nto-host card=15 bytes=8\nfree card=15 bytes=100\n");
     }},
    {"peer access can be one-way", nullptr,
     [] {
         configure("NO_PEER", "15>14");
         int there, back;
         OK(hipDeviceCanAccessPeer(&there, 0, 1) || hipDeviceCanAccessPeer(&back, 1, 0));
         CHECK(!there && back);
     }},
    {"faults strike the nth call of one card", nullptr,
     [] {
         configure("INJECT",
                   "error:*Async:card=3;error:*Async:count=1:status=719;corrupt:*Async:nth=2:count=1;"
                   "stream-error:*Async:card=15:nth=3");
         const Device device(0);
         const Buffer from({1, 2}), to({0, 0});
         CHECK(copy(to, from, device) == 719);
         OK(copy(to, from, device) || hipStreamSynchronize(device.stream) || copy(to, from, device));
         CHECK(hipStreamSynchronize(device.stream) == 719 && to.read() == Ints({1, 0}));
     }},
    {"a copy is skipped, or has one bit flipped", nullptr,
     [] {
         configure("INJECT", "skip:*Async:count=1;flip:*Async:byte=4");
         const Device device(0);
         const Buffer from({1, 2}), to({0, 0});
         OK(copy(to, from, device) || hipStreamSynchronize(device.stream));
         CHECK(to.read() == Ints({0, 0}));
         OK(copy(to, from, device) || hipStreamSynchronize(device.stream));
         CHECK(to.read() == Ints({1, 3}));
     }},
    {"bytes cross between processes", nullptr,
     [] {
         across_processes(
             [](int* memory, Pause pause) {
                 pause();
                 CHECK(memory[1] == 7 && hipFree(memory) == 0);
             },
             [](IpcHandle handle, Pause pause) {
                 int* memory;
                 OK(hipIpcOpenMemHandle(&memory, handle, 1) || hipMemcpy(memory + 1, Ints{7}.data(), 4, kToDevice));
                 OK(hipIpcCloseMemHandle(memory));
                 pause();
             });
     }},
};

const Cases rejections{
    {"no device chosen", "never called hipSetDevice",
     [] {
         int* memory;
         CHECK(hipMalloc(&memory, 4));
     }},
    {"another device's stream", "wrong device: the stream",
     [] {
         const Device other(1), device(0);
         CHECK(copy(Buffer({0}), Buffer({1}), other));
     }},
    {"a copy without peer access", "missing peer access",
     [] {
         OK(hipSetDevice(1));
         const Buffer far({0});
         const Device device(0);
         CHECK(copy(far, Buffer({1}), device));
     }},
    {"a copy past the end", "out of bounds",
     [] {
         const Device device(0);
         CHECK(copy(Buffer({0}), Buffer({1, 2}), device));
     }},
    {"the wrong copy kind", "copy kind",
     [] {
         const Device device(0);
         CHECK(hipMemcpy(Buffer({0}).data, Ints{1}.data(), 4, kToHost));
     }},
    {"a freed pointer", "stale handle",
     [] {
         const Device device(0);
         int* freed = Buffer({0}).data;
         CHECK(hipMemcpy(freed, Ints{1}.data(), 4, kToDevice));
     }},
    {"a destroyed stream", "stale handle",
     [] {
         void* destroyed = Device(0).stream;
         CHECK(hipStreamSynchronize(destroyed));
     }},
    {"freeing what another device still uses", "unfinished work",
     [] {
         const Device other(1);
         const Buffer far({0});
         const Device device(0);
         const Buffer near({1});
         OK(hipDeviceEnablePeerAccess(1, 0) || copy(far, near, device));
         CHECK(hipFree(far.data));
     }},
    {"a leak", "leak: memory of card 15 from hipMalloc",
     [] {
         int* memory;
         OK(hipSetDevice(0) || hipMalloc(&memory, 4));
     }},
    {"opening one's own IPC handle", "its own IPC handle",
     [] {
         const Device device(0);
         const Buffer buffer({0});
         IpcHandle handle;
         int* memory;
         CHECK(hipIpcGetMemHandle(&handle, buffer.data) == 0 && hipIpcOpenMemHandle(&memory, handle, 1) == 201);
     }},
    {"freeing imported memory", "still imported",
     [] {
         across_processes(
             [](int* memory, Pause pause) {
                 pause();
                 CHECK(hipFree(memory));
                 pause();
             },
             [](IpcHandle handle, Pause pause) {
                 int* memory;
                 OK(hipIpcOpenMemHandle(&memory, handle, 1));
                 pause();
                 pause();
                 OK(hipIpcCloseMemHandle(memory));
             });
     }},
    {"an IPC handle to freed memory", "the exporter has freed",
     [] {
         across_processes(
             [](int* memory, Pause pause) {
                 OK(hipFree(memory));
                 pause();
             },
             [](IpcHandle handle, Pause pause) {
                 int* memory;
                 pause();
                 CHECK(hipIpcOpenMemHandle(&memory, handle, 1));
             });
     }},
};

}  // namespace hip_cases
