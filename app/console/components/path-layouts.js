// Reads labels from the paths of uploaded files, as `reid import` does.

const MARKET = /(?:^|\/)(-1|\d+)_(c\d+)(?=[s_.])[^/]*$/;
const JUNK_IDENTITIES = ["-1", "0000"];
const IGNORED_FILES = /(?:^|\/)(\.[^/]*|__macosx|thumbs\.db|desktop\.ini)(?:\/|$)/i;

/** `level` 1 is the directory that contains the file, and 2 is its parent. */
const getDirectoryName = (path, level = 1) => path.split("/").at(-1 - level);

function parseMarketName(path) {
  const [, identity, camera] = path.match(MARKET) ?? [];
  return { identity: JUNK_IDENTITIES.includes(identity) ? "" : identity, camera };
}

export const LAYOUTS = {
  flat: { title: "Nothing", read: () => ({}) },
  people: { title: "Each directory is one person", read: (path) => ({ identity: getDirectoryName(path) }) },
  cameras: { title: "Each directory is one camera", read: (path) => ({ camera: getDirectoryName(path) }) },
  camera_person: { title: "Directories are camera/person", read: (path) => ({ camera: getDirectoryName(path, 2), identity: getDirectoryName(path) }) },
  person_camera: { title: "Directories are person/camera", read: (path) => ({ identity: getDirectoryName(path, 2), camera: getDirectoryName(path) }) },
  market: { title: "Market-style names (0002_c1s1_…)", read: parseMarketName },
};

/** Returns why `layout` would give `paths` wrong identities, or null. */
export function findLayoutError(layout, paths) {
  const levelCount = { people: 1, camera_person: 2, person_camera: 2 }[layout];
  if (!levelCount) return null;
  const directories = [...new Set(paths.map((path) => path.split("/").slice(0, -1).join("/")))].map((directory) => directory.split("/"));
  if (new Set(directories.map((names) => names.length)).size > 1) return "The files lie at different depths, so different people could get one name";
  if (directories[0].filter(Boolean).length < levelCount) return "The files are not in enough levels of directories";
  const distinctNames = new Set(directories.map((names) => names.slice(-levelCount).join("/")));
  return distinctNames.size < directories.length ? "Several directories have the same name, so different people could get one name" : null;
}

export const isIgnoredFile = (path) => IGNORED_FILES.test(path);

/** Never returns `people`: only the user knows whether a directory name is an identity. */
export const detectLayout = (paths) => (2 * paths.filter((path) => MARKET.test(path)).length > paths.length ? "market" : "flat");
