// HIP's status codes. They are here because the machine, its memory and its streams fail with them.
// The CUDA driver gives the same numbers the same meanings, but has no 17.
#pragma once

namespace fake::hip {

constexpr int kInvalidValue = 1, kOutOfMemory = 2, kInvalidDevicePointer = 17, kNoDevice = 100, kInvalidDevice = 101,
              kInvalidImage = 200, kInvalidContext = 201, kMapFailed = 205, kNoBinaryForGpu = 209,
              kPeerAccessUnsupported = 217, kInvalidHandle = 400, kNotFound = 500, kNotReady = 600,
              kIllegalAddress = 700, kPeerAccessAlreadyEnabled = 704, kPeerAccessNotEnabled = 705,
              kAlreadyRegistered = 712, kLaunchFailure = 719, kUnknown = 999;

}  // namespace fake::hip
