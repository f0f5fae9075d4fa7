#include "base/file.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/magic.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <set>

#include "base/private_copy.h"
#include "base/rounding.h"
#include "base/staged_file.h"
#include "support/child.h"
#include "support/errors.h"

namespace braze {
namespace {

namespace fs = std::filesystem;
using namespace testing;
using Names = std::set<std::string>;

/// From now on, this process sees every file system as it would NFS.
void forgo_unnamed_files() {
  std::array<sock_filter, 6> steps = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, O_TMPFILE & ~O_DIRECTORY, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter = {steps.size(), steps.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

void limit_file_size(rlim_t bytes) {
  const rlimit limit = {bytes, bytes};
  setrlimit(RLIMIT_FSIZE, &limit);
}

class Files : public ::testing::Test {
 protected:
  Files() {
    mkdtemp(folder.data());
    path = folder + "/file";
  }
  ~Files() override { fs::remove_all(folder); }

  Names names() const {
    Names found;
    for (const auto& file : fs::directory_iterator(folder)) {
      found.insert(file.path().filename());
    }
    return found;
  }

  bool has_unnamed_files() const {
    return close(open(folder.c_str(), O_TMPFILE | O_WRONLY, S_IRUSR)) == 0;
  }

  void die_while_writing() const {
    StagedFile file(path);
    file.append("new");
    std::raise(SIGKILL);
  }

  std::string folder = fs::temp_directory_path() / "braze-test-XXXXXX";
  std::string path;
};

TEST_F(Files, OneIsReplacedOnlyWhenItsSuccessorIsPublished) {
  const auto replace_twice = [&] {
    write_file(path, "old");
    StagedFile(path).append("dropped");

    StagedFile file(path);
    file.append("now");
    file.append("er");
    file.write_at(1, "e");
    EXPECT_EQ(map_file(path).bytes, "old");
    file.publish();
    EXPECT_EQ(map_file(path).bytes, "newer");
    EXPECT_EQ(names(), Names{"file"});
  };
  replace_twice();
  in_child([&] {
    forgo_unnamed_files();
    replace_twice();
  });
}

TEST_F(Files, AWriterThatIsKilledLeavesNothingWhereFilesCanBeUnnamed) {
  write_file(path, "old");
  waitpid(start_child([&] { die_while_writing(); }), nullptr, 0);
  EXPECT_EQ(names().size(), has_unnamed_files() ? 1 : 2);
  EXPECT_EQ(map_file(path).bytes, "old");
}

TEST_F(Files, WithoutUnnamedOnesALaterWriterRemovesWhatAKilledOneLeft) {
  std::ofstream(folder + "/download.part") << "not ours";
  in_child([&] {
    forgo_unnamed_files();
    waitpid(start_child([&] { die_while_writing(); }), nullptr, 0);
    EXPECT_EQ(names().size(), 2);
    for (const auto& file : fs::directory_iterator(folder)) {
      fs::last_write_time(file, file.last_write_time() - std::chrono::hours(2));
    }

    StagedFile alive(folder + "/other");
    write_file(path, "new");
    alive.publish();
    EXPECT_EQ(names(), (Names{"download.part", "file", "other"}));
  });
}

TEST_F(Files, AFailedWriteNamesItsCause) {
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "/file/below': No such file",
                         [&] { check_writable(path + "/below"); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "too long",
                         [&] { check_writable(path + std::string(300, 'e')); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "not a regular file",
                         [&] { check_writable(folder); }));
  in_child([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    limit_file_size(2);
    EXPECT_TRUE(
        fails_with(ErrorKind::invalid_argument, "too large", [&] { write_file(path, "long"); }));
  });
  EXPECT_EQ(names(), Names{});
}

TEST_F(Files, WhatWasMappedOutlivesAnyChangeWhereverItsCopyLies) {
  // Its middle and its end are holes.
  constexpr int size = 3 << 20;
  std::string contents(size, '\0');
  contents.replace(0, 5, "start").replace(size / 2, 4, "more");
  const auto map_and_overwrite = [&] {
    std::ofstream(path).write("start", 5).seekp(size / 2).write("more", 4);
    fs::resize_file(path, size);
    const SharedBytes mapped = map_file(path);
    std::ofstream(path) << "other";
    release_pages(mapped);
    EXPECT_TRUE(mapped.bytes == contents);
    EXPECT_EQ(names(), Names{"file"});
  };

  map_and_overwrite();
  in_child([&] {
    forgo_unnamed_files();
    map_and_overwrite();
  });
}

TEST_F(Files, ALargeCopyKeepsItsBytesWhileItMovesFromMemoryToTheDisk) {
  struct statfs disk{};
  if (statfs(folder.c_str(), &disk) != 0 || disk.f_type == TMPFS_MAGIC || !has_unnamed_files()) {
    GTEST_SKIP() << "needs a temporary folder on a disk, with O_TMPFILE";
  }
  std::string contents((20 << 20) + 1, 'x');
  for (std::size_t at = 0; at < contents.size(); at += 4000) {
    contents[at] = static_cast<char>(at / 4000);
  }
  write_file(path, contents);
  const SharedBytes mapped = map_file(path);
  fs::resize_file(path, 0);

  const auto is_on_disk = [&] {
    std::ifstream maps("/proc/self/maps");
    const std::string end = format(
        "-{:x} ", round_up<std::uintptr_t>(reinterpret_cast<std::uintptr_t>(mapped.bytes.end()),
                                           sysconf(_SC_PAGESIZE)));
    std::string line;
    while (std::getline(maps, line) && line.find(end) == std::string::npos) {
    }
    return line.find(folder) != std::string::npos;
  };
  for (bool is_done = false; !is_done;) {
    is_done = is_on_disk();
    release_pages(mapped);
    ASSERT_TRUE(mapped.bytes == contents);
  }
}

TEST_F(Files, AHugeSparseOneIsCopiedWithItsHoles) {
  constexpr std::size_t size = 600 << 20;
  std::ofstream(path).write("start", 5).seekp(size - 3).write("end", 3);
  const SharedBytes mapped = map_file(path);
  fs::resize_file(path, 0);
  EXPECT_TRUE(mapped.bytes.starts_with("start") && mapped.bytes.ends_with("end"));
  EXPECT_EQ(mapped.bytes.at(size / 2), 0);
}

TEST_F(Files, OneIsMappedWhereNoCopyHasRoom) {
  const std::string contents(2 << 20, 'x');
  write_file(path, contents);
  in_child([&] {
    limit_file_size(1 << 20);
    EXPECT_TRUE(map_file(path).bytes == contents);
  });
}

}  // namespace
}  // namespace braze
